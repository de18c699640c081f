"""The final scores of a held-out set, which leave out examples that are in the training data."""

from itertools import compress
from typing import Any, NamedTuple

from locant.models.base import Params
from locant.tasks.base import HeldOut, Mask, Task

# From this share of a set on, the examples that are in the training data are left out.
MUCH_OVERLAP = 0.01


class Evaluation(NamedTuple):
    scores: dict[str, Any]
    outputs: list[str]  # a line for every example, also for those that are left out
    novel: Mask | None  # the examples that the scores cover, or None if they cover all


def evaluate_split(task: Task, held_out: HeldOut, params: Params) -> Evaluation:
    """Scores a held-out set. If 1% or more of it was trained on, it scores the other examples.

    The scores then count the examples left out as `in_training_data`, and have those of the whole
    set under `all_examples`. If every example was trained on, they have only that count.
    """
    scores, outputs = held_out.evaluate(params)
    seen = task.data.is_trained_on(held_out.pairs)
    if seen.mean() < MUCH_OVERLAP:
        return Evaluation(scores, outputs, None)
    count = {"in_training_data": int(seen.sum())}
    if seen.all():
        return Evaluation(scores | count, outputs, None)
    novel = ~seen
    rescored = task.subset(held_out, novel).rescore(params, list(compress(outputs, novel)))
    return Evaluation(scores | rescored | count | {"all_examples": scores}, outputs, novel)
