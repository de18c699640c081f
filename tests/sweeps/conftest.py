import pytest

from tests.sweeps.support import PAUSE, Trainer


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing a report's figures takes seconds."""
    monkeypatch.setattr("locant.report.writing._pictures", lambda study, lengths: [])


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("locant.sweeps.launch.write_report", lambda folder: "")


@pytest.fixture
def trainer(finished_run, monkeypatch, no_report):
    stand_in = Trainer(finished_run)
    monkeypatch.setattr(
        "locant.training.run.train_seeds", lambda runs: [stand_in(*run) for run in runs]
    )
    return stand_in


@pytest.fixture
def pause(tmp_path, scratch_registry):
    (tmp_path / "pause.py").write_text(PAUSE)
    return tmp_path / "pause.py"
