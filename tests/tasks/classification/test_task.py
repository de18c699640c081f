"""The loss of packed texts against its definition, and the warnings."""

import jax
import numpy as np
import pytest

from locant.config.keys import freeze
from locant.data.corpus import Pair
from locant.data.packing import Sentences
from locant.data.vocabulary import BOS, EOS
from locant.errors import InputError
from locant.training.start import checked_data
from tests.support import glue_files
from tests.tasks.support import (
    alone,
    config_of,
    first_batch,
    nats,
    random_task,
)


@pytest.mark.parametrize("labels", [["a", "b", "c"], []], ids=["labels", "numbers"])
def test_packed_texts_each_meet_their_own_answer(labels):
    texts = [[BOS, 5, EOS], [BOS, 6, 7, 8, EOS], [BOS, 9, 4, EOS]]
    answers = np.array([2, 0, 1], np.int32) if labels else np.array([-1.5, 0, 4.25], np.float32)
    train = Sentences.of(texts), answers
    task, params = random_task("classification", {"labels": labels}, train, train__batch_tokens=16)
    outputs = np.stack([alone(task, params, ids)[0] for ids in texts])
    expected = nats(outputs, answers) if labels else (outputs[:, 0] - answers) ** 2
    batch = first_batch(task)
    total, count = jax.jit(task.objective.loss)(params, batch)
    assert total == pytest.approx(expected.sum(), rel=1e-5) and count == task.counted(batch) == 3


def test_a_column_of_text_that_is_not_read(tmp_path, capsys):
    (path := tmp_path / "pairs.tsv").write_text("text\ttext2\tlabel\na\tb\tyes\nc\td\tno\n")
    checked_data(config_of("classification", data__train=path, data__dev=path))
    assert "Not read: text2." in capsys.readouterr().err


@pytest.mark.parametrize("has_dev, warning", [(False, "not GLUE's dev set"), (True, "")])
def test_a_glue_score_that_is_not_the_usual_one(has_dev, warning, tmp_path, capsys):
    for file, text in glue_files.files("mrpc").items():
        (tmp_path / file).write_text(text)
    with (tmp_path / "train.tsv").open("a") as file:
        file.write("0\t5\t6\tA dog.\tA cat.\n1\t7\t8\tA cow.\tOne cow.\n")
    data = {"glue": "mrpc", "train": tmp_path / "train.tsv"}
    data["dev"] = tmp_path / "dev.tsv" if has_dev else ""
    checked_data(freeze(config_of("classification"), {"data": data}))
    err = capsys.readouterr().err
    assert warning in err and ("dev" in err) == bool(warning)


@pytest.mark.parametrize(
    ("truncated_in_training", "keys", "reads_all"),
    [(0, {}, True), (3, {}, False), (0, {"data__truncate": True}, False)],
)
def test_a_long_example_is_truncated_only_as_in_training(truncated_in_training, keys, reads_all):
    summary = {"labels": ["a", "b"], "shortened": truncated_in_training}
    task, params = random_task("classification", summary, **keys)
    held_out = task.held_out_set("test", [Pair("5 " * 9 + end, "a") for end in "67"])
    first, second = held_out.outputs(params)
    assert np.allclose(first, second, atol=1e-6) != reads_all
    assert held_out.evaluate(params)[0].get("shortened", 0) == (0 if reads_all else 2)


def test_an_example_past_a_learned_table_is_refused():
    summary = {"labels": ["a", "b"], "shortened": 0}
    task, _ = random_task("classification", summary, model__positions="learned(max_length=8)")
    with pytest.raises(InputError, match="example 2 has 11 tokens"):
        task.held_out_set("test", [Pair("5", "a"), Pair("5 " * 9, "b")])
