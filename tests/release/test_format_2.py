"""A run that commit 4a61ac1 trained with a plug-in scheme and loss opens, scores and resumes."""

import json
import shutil
from pathlib import Path

import pytest

import locant
from locant.errors import InputError
from locant.runs.folder import RunFolder
from locant.runs.identity import can_average
from tests.support.micro import contents, logged

FIXTURE = Path(__file__).parents[1] / "fixtures/format_2"
RESULTS = json.loads((FIXTURE / "run/results.json").read_text())
# What 4a61ac1 logged after training the run on to step 35, on 4 devices as these tests have.
RESUMED = {"step": 35, "loss": 8.199528, "target_tokens": 3710, "dev_loss": 4.274642}


@pytest.fixture
def run(tmp_path, monkeypatch, scratch_registry):
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "study"))
    return Path("run")


def test_it_opens_unchanged_and_scores_the_same(run):
    before = contents(run)
    assert locant.train("config.py", run) == RESULTS
    scores = locant.evaluate(run)
    for name in ("bleu", "chrf", "perplexity"):
        assert scores[name] == pytest.approx(RESULTS["dev"][name], rel=1e-4), name
    assert {path: x for path, x in contents(run).items() if path.name != ".lock"} == before


@pytest.mark.parametrize(
    ("edit", "label"),
    [(("= 0.25", "= 0.5"), "scheme 'decay'"), (("2 * optax", "3 * optax"), "loss 'doubled'")],
)
def test_an_edit_since_then_is_refused(run, edit, label):
    Path("config.py").write_text(Path("config.py").read_text().replace(*edit))
    with pytest.raises(InputError, match=f"{label} has changed"):
        locant.train("config.py", run)


def test_scores_with_a_tokeniser_that_is_now_not_chosen_are_made_again(run):
    locant.load_config("config.py")
    identity = RunFolder(run).identity()
    (run / "results.json").write_text(json.dumps(RESULTS).replace("tok:13a", "tok:char"))
    assert not can_average(identity, RunFolder(run).identity())
    assert "tok:13a" in locant.train("config.py", run)["dev"]["signature"]
    assert can_average(identity, RunFolder(run).identity())


@pytest.mark.slow
def test_it_resumes_as_it_did(run):
    config = locant.load_config("config.py")
    config.train.steps = 35
    locant.train(config, run)
    assert {name: logged(run)[-1][name] for name in RESUMED} == pytest.approx(RESUMED, rel=1e-4)
    assert RunFolder(run).record().first_format == 2 and not RunFolder(run).identity().run.history
