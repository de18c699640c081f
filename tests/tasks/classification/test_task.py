"""The loss of packed texts against its definition, and what is refused or truncated."""

import jax
import numpy as np
import pytest

from locant.data.corpus import Pair
from locant.data.packing import Sentences
from locant.data.vocabulary import BOS, EOS
from locant.errors import InputError
from locant.tasks.classification import task as labelled
from locant.tasks.registry import describe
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


def test_a_second_text_under_another_name_is_refused_and_other_columns_are_skipped(tmp_path):
    rows = "a\tb\tyes\nc\td\tno\n"
    config = config_of("classification", data__train=(path := tmp_path / "in.tsv"), data__dev=path)
    path.write_text(f"text\tauthor\tlabel\n{rows}")
    assert labelled.read(str(path), config.data) == [Pair("a", "yes"), Pair("c", "no")]
    path.write_text(f"text\ttext2\tlabel\n{rows}")
    with pytest.raises(InputError, match="'text2'"):
        labelled.read(str(path), config.data)


def test_a_model_of_pairs_is_not_scored_on_single_texts(tmp_path):
    (path := tmp_path / "in.tsv").write_text("text\tlabel\n5\ta\n")
    task, _ = random_task("classification", {"labels": ["a", "b"], "paired": True})
    with pytest.raises(InputError, match="has single texts"):
        task.read(str(path))


@pytest.mark.parametrize(("dev", "is_labelled"), [("", True), ("glue:dev", False)])
def test_the_signature_tells_a_held_out_part_of_train_from_the_dev_set_of_glue(dev, is_labelled):
    config = config_of("classification", data__glue="mrpc", data__dev=dev)
    assert ("dev:held_out_from_train" in describe(config).signature(config)) == is_labelled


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
