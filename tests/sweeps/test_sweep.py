import csv
import json

import pytest

import locant
from locant.analysis.table import sweep_table
from locant.errors import InputError
from locant.sweeps.experiment import grid, plan
from tests.support.micro import assert_same_state, contents


def test_a_sweep_shows_every_run_and_adds_only_what_is_new(micro, finished_run, tmp_path, command):
    sweep = "sweep", "--config", micro, "--workdir", tmp_path, "--vary", "train.learning_rate"
    status, table, errors = command(*sweep, "1000", "0.01")
    assert status == 1 and "failed or diverged" in errors and "0, 1 diverged" in table
    with (tmp_path / "results.csv").open() as file:
        diverged, finished = csv.DictReader(file)
    assert (diverged["status"], finished["status"]) == ("diverged", "finished")
    assert_same_state(tmp_path / finished["folder"], finished_run)
    results = json.loads((finished_run / "results.json").read_text())
    assert float(finished["test_bleu"]) == results["test"]["bleu"]

    before = contents(tmp_path / finished["folder"])
    _, table, _ = command(*sweep, "0.01", "--seeds", 2)
    assert contents(tmp_path / finished["folder"]) == before
    assert "±" in table and "1 diverged" in table
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 1 + 3

    status, _, errors = command(*sweep, "0.02", "--config.seed=7", "--config.model.dropout=0.3")
    assert status == 2 and "another experiment: model.dropout was 0.1" in errors
    relabelled = {finished["variant"]: {"train.learning_rate": 0.02}}
    with pytest.raises(InputError, match=r"train\.learning_rate was 0\.01"):
        locant.sweep(
            locant.Experiment(base=micro, variants=relabelled), tmp_path, overrides={"seed": 7}
        )


def test_a_run_that_crashes_does_not_stop_the_others(micro, tmp_path, monkeypatch):
    def train(config, folder):
        if config.seed == 0:
            raise RuntimeError("a fault")
        locant.train(config, folder)

    monkeypatch.setattr("locant.sweeps.launch.train", train)
    experiment = locant.Experiment(base=micro, variants={"=1+1": {}}, seeds=2)
    rows = locant.sweep(experiment, tmp_path, overrides={"train.steps": 1})
    assert [row["status"] for row in rows] == ["failed", "finished"]
    assert "\n'=1+1,0," in (tmp_path / "results.csv").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--vary", "model.positions", "none", "shwa"], "Did you mean 'shaw'"),
        (["--vary", "model.positions", "none", "learned(max_length=2)"], "covers only 2"),
        (["--vary", "model.position", "none"], "Did you mean 'model.positions'"),
        (["--vary", "model.heads", "1", "1"], "values that all differ"),
        (["--vary", "model.heads", "1", "--config.model.heads=2"], "would have no effect"),
        (["--vary", "seed", "1", "2"], "cannot set the seed"),
        (["--seeds", "0"], "seeds must be at least 1"),
        (["quickstart"], "either an experiment"),
    ],
)
def test_every_variant_is_checked_before_any_trains(micro, tmp_path, command, flags, message):
    status, _, errors = command("sweep", "--config", micro, "--workdir", tmp_path / "s", *flags)
    assert status == 2 and message in errors
    assert not (tmp_path / "s").exists()


def test_a_grid_gives_each_run_its_own_folder():
    variants = grid(
        [("model.positions", ["shaw(clip=4)", "shaw(clip = 4)"]), ("model.heads", "24")]
    )
    runs = plan(locant.Experiment(base="toy", variants=variants, seeds=2), {"seed": 5})
    assert runs[1].variant == "shaw(clip=4) model.heads=4"
    assert [run.config.seed for run in runs] == [5] * 4 + [6] * 4
    assert len({run.folder.lower() for run in runs}) == 8
    with pytest.raises(InputError, match="no variants"):
        plan(locant.Experiment(base="toy", variants={}), {})


def test_the_table_gives_mean_and_deviation_by_length():
    shared = {"variant": "shaw", "status": "finished", "training_words": 16, "beam": 4}
    shared |= {"target_tokens": 9, "signature": "x", "test_synthetic": True, "test_bleu_within": 99}
    rows = [
        shared | {"seed": seed, "test_bleu_over_twice": score, "test_sha256": str(seed // 2)}
        for seed, score in enumerate([10, 20, 30])
    ]
    header, _, line, *notes = sweep_table(rows).splitlines()
    cells = [[cell.strip() for cell in text.strip("|").split("|")] for text in (header, line)]
    assert cells == [
        ["variant", "seeds", "1-16 words", "33+"],
        ["shaw", "3", "99.0 ± 0.0", "20.0 ± 10.0"],
    ]
    assert "synthetic" in notes[1] and "differ in their test set" in notes[-1]
