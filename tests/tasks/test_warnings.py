"""What would make a score mislead is said before it is given."""

import json

import jax
import pytest

from locant.config.keys import freeze
from locant.errors import InputError
from locant.tasks.kinds import build_task, prepare_data
from locant.training.start import checked_data
from tests.support import glue_files
from tests.tasks.test_commands import TASKS, config_of


@pytest.mark.parametrize("task", TASKS)
def test_held_out_inputs_that_training_saw_are_counted(task):
    same = prepare_data(config_of(task))
    assert same.summary["dev"]["overlap"]["sources"] == len(same.texts["dev"])
    assert f"also in train: {len(same.texts['dev'])} of the inputs" in same.describe()[1]
    apart = prepare_data(config_of(task, data__dev=""))
    assert apart.summary["dev"]["overlap"] == {"sources": 0, "pairs": 0}


def test_a_column_of_text_that_is_not_read(tmp_path, capsys):
    (path := tmp_path / "pairs.tsv").write_text("text\ttext2\tlabel\na\tb\tyes\nc\td\tno\n")
    prepare_data(config_of("classification", data__train=path, data__dev=path))
    assert "Not read: text2." in capsys.readouterr().err


@pytest.mark.parametrize("summary, warned", [("кошка спит", True), ("a cat sleeps", False)])
def test_letters_that_rouge_drops(summary, warned, tmp_path, capsys):
    (path := tmp_path / "in.jsonl").write_text(json.dumps({"source": "A cat.", "target": summary}))
    build_task(config_of("summarisation", data__test=path))
    assert ("drops 100% of the references' letters" in capsys.readouterr().err) == warned


@pytest.mark.parametrize("short_documents, warned", [(200, True), (0, False)])
def test_documents_too_short_for_the_long_window(short_documents, warned, tmp_path, capsys):
    (path := tmp_path / "in.txt").write_text("the dog\n\n" * short_documents + "the king " * 64)
    task = build_task(config_of("language_model", data__test=path, data__eval_lengths="64"))
    task.held_out["test"].evaluate(task.objective.init(jax.random.key(0)))
    assert ("says little about length" in capsys.readouterr().err) == warned


@pytest.mark.parametrize(
    "has_dev, weights, warning",
    [(False, "latest", "not GLUE's dev set"), (True, "best", "flatters"), (True, "latest", "")],
)
def test_a_glue_score_that_is_not_the_usual_one(has_dev, weights, warning, tmp_path, capsys):
    for file, text in glue_files.files("mrpc").items():
        (tmp_path / file).write_text(text)
    with (tmp_path / "train.tsv").open("a") as file:
        file.write("0\t5\t6\tA dog.\tA cat.\n1\t7\t8\tA cow.\tOne cow.\n")
    data = {"glue": "mrpc", "train": tmp_path / "train.tsv"}
    data["dev"] = tmp_path / "dev.tsv" if has_dev else ""
    prepare_data(freeze(config_of("classification", decode__weights=weights), {"data": data}))
    err = capsys.readouterr().err
    assert warning in err and ("dev" in err) == bool(warning)


@pytest.mark.parametrize(
    "task, changes, cause",
    [
        ("language_model", {"data__train": "digits:train"}, "a set for task=images"),
        ("summarisation", {"decode__max_output_ratio": 3.0}, "needs task=translation"),
        ("images", {"model__patch_size": 3}, "does not divide"),
    ],
)
def test_prepare_refuses_what_train_would(task, changes, cause):
    with pytest.raises(InputError, match=cause):
        checked_data(config_of(task, **changes))


def test_translation_names_the_task_of_a_set():
    with pytest.raises(InputError, match="a set for task=classification"):
        checked_data(freeze({"data.train": "glue:train"}))
