"""What a run will cost, worked out without training it."""

from itertools import islice
from typing import NamedTuple

import jax
import numpy as np

from locant.data.packing import Cursor
from locant.tasks.base import RunTask
from locant.tasks.kinds import abstract_weights

_SAMPLED_SLOTS = 100_000


class Cost(NamedTuple):
    parameters: int
    target_tokens: int
    flops: int


def cost_of(task: RunTask) -> Cost:
    """The tokens leave out padding, and are an estimate from the first batches."""
    steps = task.config.train.steps
    shapes = abstract_weights(
        task.config, len(task.data.vocabulary or ()), task.data.summary["train"]
    )
    sampled = min(steps, -(-_SAMPLED_SLOTS // task.config.train.batch_tokens))
    batches = islice(task.batches(Cursor()), sampled)
    tokens = np.mean([task.counted(batch) for batch, _ in batches])
    return Cost(
        parameters=sum(shape.size for shape in jax.tree.leaves(shapes)),
        target_tokens=round(steps * tokens),
        flops=steps * task.step_flops,
    )
