"""--until-decided."""

import pytest

import locant
from locant.errors import InputError
from locant.runs.sweep import SweepFolder, UntilDecided
from locant.sweeps.dry_run import dry_run
from locant.sweeps.launch import Launch
from tests.sweeps.support import manifest

# The heads of a variant, and how many points it is worse than the first.
GAPS = {1: 0, 2: 40, 4: 0, 8: 3}
VARIANTS = {
    name: {"model.heads": n} for name, n in zip(("a", "far", "same", "near"), GAPS, strict=True)
}


@pytest.fixture
def scored(trainer, monkeypatch, scratch_registry):
    """Each output is its own score. Only the last variant has seeds that differ much."""
    locant.register_metric("number")(lambda output, reference: float(output))

    def train(config, folder):
        trainer(config, folder)
        noise = (-1) ** config.seed * (2 if config.model.heads == 8 else 0.001 * config.model.heads)
        score = 50 - GAPS[config.model.heads] + noise
        for split, lines in {"dev": 9, "test": 13}.items():
            (folder / f"translations/{split}.hypothesis.txt").write_text(f"{score}\n" * lines)

    monkeypatch.setattr(
        "locant.training.run.train_seeds", lambda runs, *_: [train(*r) for r in runs]
    )
    return trainer


def experiment(micro, **fields):
    plan = {"variants": VARIANTS, "seeds": 3, "until_decided": 1, "max_seeds": 8}
    return locant.Experiment(base=micro, metric="number", **plan | fields)


def seeds(rows):
    return {label: sum(row["variant"] == label for row in rows) for label in VARIANTS}


@pytest.mark.slow
def test_only_undecided_comparisons_get_more_seeds(micro, tmp_path, scored):
    assert "go on to 5 and then 8 seeds" in dry_run(Launch(experiment(micro), tmp_path, {}))
    rows = locant.sweep(experiment(micro), tmp_path)
    assert seeds(rows) == {"a": 8, "far": 3, "same": 3, "near": 8}
    assert SweepFolder(tmp_path).read().until_decided == UntilDecided(1, (3, 5, 8))

    assert locant.sweep(experiment(micro), tmp_path) == rows and len(scored.configs) == 22
    assert not manifest(tmp_path)["until_decided"]["replanned"]
    assert seeds(locant.sweep(tmp_path, tmp_path / "again")) == seeds(rows)
    locant.sweep(experiment(micro, until_decided=30), tmp_path)
    assert manifest(tmp_path)["until_decided"]["replanned"]


def test_an_interim_analysis_waits_for_a_failed_run(micro, tmp_path, scored):
    two = experiment(micro, variants={k: VARIANTS[k] for k in ("a", "near")}, seeds=1, max_seeds=3)
    scored.fails = lambda config: config.seed == 1
    assert len(locant.sweep(two, tmp_path)) == 4
    scored.fails = lambda config: False
    assert [row["status"] for row in locant.sweep(two, tmp_path)] == ["finished"] * 6

    with pytest.raises(InputError, match="Start from seed 0"):
        locant.sweep(two, tmp_path, overrides={"seed": 7})
    with pytest.raises(InputError, match="more seeds of 'a', which this launch does not train"):
        locant.sweep(experiment(micro, variants={"far": VARIANTS["far"]}), tmp_path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--until-decided 1", "go together"),
        ("--until-decided 0 --max-seeds 3", "must be above 0"),
        ("--until-decided 1 --max-seeds 2 --seeds 3", "must be at least 3"),
        ("--until-decided 1 --max-seeds 3", "needs a comparison"),
    ],
)
def test_a_faulty_plan(micro, tmp_path, command, flags, message):
    words = "--config", micro, "--workdir", tmp_path / "s", *flags.split()
    status, _, errors = command("sweep", *words)
    assert status == 2 and message in errors and not (tmp_path / "s").exists()
