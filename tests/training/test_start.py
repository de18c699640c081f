"""What is said or refused before training, and the weights that a run starts from."""

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import locant
from locant.config.keys import freeze
from locant.config.load import resolve
from locant.errors import InputError
from locant.runs.folder import RunFolder
from locant.tasks.build import abstract_weights
from locant.training.checkpoints import Checkpoints
from locant.training.fine_tuning import first_weights
from locant.training.progress import Progress
from locant.training.start import checked_data, checked_task
from tests.tasks.support import TASKS, config_of


@pytest.mark.parametrize("task", TASKS)
def test_held_out_inputs_that_training_saw_are_counted(task):
    same = checked_data(config_of(task))
    assert same.summary["dev"]["overlap"]["sources"] == len(same.texts["dev"])
    assert f"also in train: {len(same.texts['dev'])} of the" in same.describe()[1]
    apart = checked_data(config_of(task, data__dev=""))
    assert apart.summary["dev"]["overlap"] == {"sources": 0, "pairs": 0}


@pytest.mark.parametrize(
    "task, changes, cause",
    [
        ("language_model", {"data__train": "digits:train"}, "a set of images, not of documents"),
        ("summarisation", {"decode__max_output_ratio": 3.0}, "needs task=translation"),
        ("images", {"model__patch_size": 3}, "does not divide"),
    ],
)
def test_prepare_refuses_what_train_would(task, changes, cause):
    with pytest.raises(InputError, match=cause):
        checked_data(config_of(task, **changes))


def test_translation_says_what_another_tasks_set_holds():
    with pytest.raises(InputError, match="a set of labelled texts, not of sentence pairs"):
        checked_data(freeze({"data.train": "glue:train"}))


def test_prepare_refuses_a_sentence_that_the_scheme_cannot_place(micro, command):
    flag = "--config.model.positions=learned(max_length=4)"
    status, _, err = command("prepare", "--config", micro, flag)
    assert status == 2 and "the longest source" in err


@pytest.fixture
def stored_with(finished_run, run_copy):
    """Gives a run other schemes, and weights that no initialiser would."""

    def store(**model):
        run, random = RunFolder(run_copy), np.random.default_rng(0)
        config = freeze(run.config(), {"model": model, "decode.weights": "latest"})
        shapes = abstract_weights(config, len(run.vocabulary()))
        weights = jax.tree.map(lambda x: random.normal(size=x.shape).astype(x.dtype), shapes)
        run.write_config(config)
        Checkpoints(run.checkpoints).write({"weights": weights}, Progress(step=99))
        return flatten_dict(weights, sep="/")

    return store


def started(source, folder, **model):
    """The first weights of a run from `source`, those of a new run, and what run.json says."""
    run = RunFolder(folder)
    folder.mkdir()
    task = checked_task(resolve(source, {"model": model}), run)
    run.create(task.config, task.data, {})
    weights = first_weights(task, run), task.objective.init(jax.random.key(task.config.seed))
    return *(flatten_dict(each, sep="/") for each in weights), run.record().started_from


def in_both(*names):
    return [f"{stack}/positions/{name}" for stack in ("encoder", "decoder") for name in names]


SHAW = in_both("shaw/key_table", "shaw/value_table")


@pytest.mark.parametrize(
    ("old", "new", "fates"),
    [
        pytest.param({"positions": "rotary"}, {"positions": "none"}, {}, id="DroPE"),
        pytest.param(
            {"positions": "learned"},
            {"positions": "shaw"},
            {"started": SHAW, "dropped": in_both("learned/table")},
            id="another scheme",
        ),
        pytest.param(
            {"positions": "shaw(clip=2)"},
            {"positions": "shaw(clip=3)"},
            {"started": SHAW, "dropped": SHAW},
            id="other shapes",
        ),
        pytest.param(
            {"positions": "shaw"},
            {"positions": "rotary+shaw", "cross_positions": "t5"},
            {"kept": SHAW, "started": ["decoder/cross_positions/t5/table"]},
            id="more terms",
        ),
    ],
)
def test_another_scheme_keeps_the_shared_weights(
    stored_with, run_copy, tmp_path, capsys, old, new, fates
):
    trained = stored_with(**old)
    first, initial, record = started(run_copy, tmp_path / "new", **new)
    errors = capsys.readouterr().err
    assert {fate: record[fate] for fate in ("kept", "started", "dropped") if record[fate]} == fates
    assert first.keys() == initial.keys() and "were trained with" in errors
    assert all(name in errors for name in record["started"] + record["dropped"])
    for name, weight in first.items():
        np.testing.assert_array_equal(
            weight, (initial if name in record["started"] else trained)[name]
        )


def test_a_weight_follows_its_layers_and_not_its_name(stored_with, run_copy, tmp_path):
    trained = stored_with(positions="none", decoder_positions="[t5, t5]", decoder_layers=2)
    first, _, record = started(run_copy, tmp_path / "new", decoder_positions="[none, t5]")
    table = "decoder/positions/t5/table"
    assert record["kept"] == record["dropped"] == [table]
    np.testing.assert_array_equal(first[table], trained["decoder/positions/t5_2/table"])


def test_weights_that_are_kept_under_other_options_are_warned_of(
    stored_with, run_copy, tmp_path, capsys
):
    stored_with(positions="t5")
    *_, record = started(run_copy, tmp_path / "new", positions="t5(max_distance=64)")
    assert record["kept"] == in_both("t5/table")
    assert "t5 keeps weights trained with other max_distance" in capsys.readouterr().err


@pytest.mark.slow
def test_a_run_trains_on_without_its_scheme(finished_run, tmp_path):
    changes = {"model.positions": "none", "train.steps": 1, "data.test": ""}
    assert locant.train(resolve(finished_run, changes), tmp_path)["status"] == "finished"
    record = RunFolder(tmp_path).record()
    assert record.started_from["dropped"] == SHAW and record.position_tables == ()


def test_weights_that_need_float32_get_it_under_any_config(micro, run_copy, tmp_path):
    def dtype(**model):
        config = resolve(micro, {"train.start_from": str(run_copy), "model": model})
        return checked_task(config, RunFolder(tmp_path / "new")).config.model.dtype

    assert dtype() == "auto"
    RunFolder(run_copy).annotate(imported={"sha256": {}, "needs_float32": True})
    assert (dtype(), dtype(dtype="bfloat16")) == ("float32", "bfloat16")
