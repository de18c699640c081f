"""What a run will cost, worked out without training it."""

from itertools import islice
from typing import NamedTuple

import jax
import numpy as np

from locant.data.packing import Cursor
from locant.tasks.base import Task
from locant.tasks.build import abstract_weights

_SAMPLED_SLOTS = 100_000


class Cost(NamedTuple):
    parameters: int
    target_tokens: int
    flops: int


def cost_of(task: Task) -> Cost:
    """The run's cost. Its tokens leave out padding, and are estimated from the first batches."""
    steps = task.config.train.steps
    shapes = abstract_weights(task.config, len(task.vocabulary or ()), task.summary)
    sampled = min(steps, -(-_SAMPLED_SLOTS // task.config.train.batch_tokens))
    batches = islice(task.batches(Cursor()), sampled)
    tokens = np.mean([task.counted(batch) for batch, _ in batches])
    return Cost(
        parameters=sum(shape.size for shape in jax.tree.leaves(shapes)),
        target_tokens=round(steps * tokens),
        flops=steps * task.step_flops,
    )
