"""decode.best_by."""

import shutil

import pytest

import locant
from locant.config.load import resolve
from locant.errors import InputError
from locant.inference.restore import restore_run
from locant.runs.folder import RunFolder
from locant.runs.metrics import validation_scores
from locant.tasks.registry import metric_for
from tests.support.micro import logged
from tests.tasks.support import config_of


@pytest.fixture(autouse=True)
def lengths(scratch_registry):
    locant.register_metric("long")(lambda output, reference: len(output))
    locant.register_metric("short", lower_is_better=True)(lambda output, reference: len(output))


def test_validations_keep_the_outputs_that_they_scored(finished_run):
    run = RunFolder(finished_run)
    scores = {row["step"]: row["dev_bleu"] for row in logged(finished_run) if "dev_bleu" in row}
    assert validation_scores(run, metric_for(run.config()), [10, 20]) == pytest.approx(scores)


def test_a_metric_chooses_among_the_kept_checkpoints(run_copy):
    (run_copy / "validations/10.txt").write_text("x\n" * 9)
    (run_copy / "validations/20.txt").write_text("xx\n" * 9)
    for name, step in {"short": 10, "long": 20}.items():
        assert restore_run(run_copy, weights="best", best_by=name).steps == [step]
    shutil.rmtree(run_copy / "validations")
    with pytest.raises(InputError, match="no outputs of its latest validation"):
        restore_run(run_copy, weights="best", best_by="long")


@pytest.mark.slow
def test_a_metric_chooses_in_training(micro, tmp_path):
    keys = {"decode.weights": "best", "train.eval_every": 5}
    for name, best in {"short": min, "long": max}.items():
        results = locant.train(resolve(micro, keys | {"decode.best_by": name}), tmp_path / name)
        key = f"dev_{name}"
        curve = {row["step"]: row[key] for row in logged(tmp_path / name) if key in row}
        assert len(set(curve.values())) > 1
        assert curve[results["weights"]["steps"][0]] == best(curve.values())


@pytest.mark.slow
def test_summaries_are_decoded_for_it(tmp_path):
    locant.train(config_of("summarisation", decode__best_by="rouge_l"), tmp_path)
    assert 0 <= logged(tmp_path)[-1]["dev_rouge_l"] <= 100
    assert (tmp_path / "validations/6.txt").exists()


def test_a_metric_that_cannot_choose(micro, tmp_path):
    with pytest.raises(InputError, match="not 'lnog'"):
        locant.train(resolve(micro, {"decode.best_by": "lnog"}), tmp_path)
    with pytest.raises(InputError, match="chooses its checkpoint by loss"):
        locant.train(config_of("language_model", decode__best_by="perplexity"), tmp_path)
