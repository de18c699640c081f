"""Held-out examples that are in the training data."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest

from locant.cli.printing import evaluation_lines
from locant.data.hashes import ExampleHashes
from locant.errors import InputError
from locant.tasks.build import build_task
from locant.tasks.registry import task_scores
from locant.tasks.scoring import evaluate_split
from tests.support.models import randomised
from tests.tasks.support import config_of, random_task, stored


def trained_on(task, pairs):
    task.data = replace(task.data, trained_on=ExampleHashes(pairs).sorted()["sources"])


@pytest.mark.parametrize(
    "name", ["language_model", "masked_lm", "classification", "completion", "images"]
)
def test_the_headline_is_the_score_of_the_saved_outputs_of_the_novel_examples(name):
    task = build_task(config_of(name))
    params = randomised(jax.eval_shape(task.objective.init, jax.random.key(0)))
    dev = task.held_out["dev"]
    assert (
        task.data.is_trained_on(dev.pairs).sum() == (task.data.summary["dev"]["overlap"]["sources"])
    )
    dev = task.subset(dev, np.arange(len(dev.pairs)) < 8)
    trained_on(task, dev.pairs[:3])
    scores, outputs, novel = evaluate_split(task, dev, params)
    assert novel.tolist() == [False] * 3 + [True] * 5
    assert (len(outputs), scores["sentences"], scores["in_training_data"]) == (8, 5, 3)
    references, main = [pair.target for pair in dev.pairs], scores["metric"]
    assert scores[main] == task_scores(task.config, outputs[3:], references[3:])[main]
    assert scores["all_examples"][main] == task_scores(task.config, outputs, references)[main]
    assert scores["loss"] != scores["all_examples"]["loss"]
    json.dumps(scores)

    printed = evaluation_lines(task.config, "dev", scores | {"synthetic": False}).splitlines()
    assert "(5 " in printed[0] and "(8 " in printed[-1]


@pytest.mark.parametrize(
    ("size", "seen", "scored", "counted"), [(101, 1, 101, None), (100, 1, 99, 1), (4, 4, 4, 4)]
)
def test_examples_are_left_out_from_one_percent_unless_none_would_remain(
    size, seen, scored, counted
):
    task, params = random_task("language_model")
    pairs = stored(*([4 + i // 11, 4 + i % 11] for i in range(size)))
    trained_on(task, pairs[:seen])
    scores, _, novel = evaluate_split(task, task.held_out_set("test", pairs), params)
    assert (scores["sentences"], scores.get("in_training_data")) == (scored, counted)
    assert ("all_examples" in scores) == (novel is not None) == (scored < size)


def test_novel_documents_with_no_masked_token_get_no_perplexity():
    task, params = random_task("masked_lm")
    held_out = task.held_out_set("test", stored([5], [6]))
    [masked] = held_out.masked  # each document has its token and EOS
    trained_on(task, [held_out.pairs[masked // 2]])
    with pytest.raises(InputError, match="outside the training data"):
        evaluate_split(task, held_out, params)
