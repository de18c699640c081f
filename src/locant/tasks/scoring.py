"""Runs a model over held-out text in packed rows, and collects what it gives for each token."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from locant.data.lengths import power_of_two
from locant.data.packing import Batch, Sentences, evaluation_batches
from locant.data.trees import Extras
from locant.models.base import Params
from locant.nouns import count_of
from locant.system.replicas import dealt_out
from locant.system.terminal import progress_bar

_BATCH_SLOTS, _SHORTEST_ROW = 2048, 64
_NUMBER = "number"


def token_values(
    objective: Any, params: Params, source: Sentences, target: Sentences, length: int
) -> Float[np.ndarray, "tokens ..."]:
    """`objective.token_values(params, batch)` at each target token, in the tokens' order."""
    objective, total = replace(objective, model=objective.model.unfused()), len(target.tokens)
    numbered = target._replace(extras={_NUMBER: np.arange(total)})
    rows = max(1, min(_BATCH_SLOTS // length, power_of_two(target.size)))
    numbers, values, done = [], [], 0
    batches = list(evaluation_batches(source, numbered, rows, length))

    def score(params: Params, batch: Batch) -> np.ndarray:
        return np.asarray(_values(objective, params, batch))[batch.target.segment > 0]

    with dealt_out(score, params, batches) as results, progress_bar("Scoring", total) as show:
        for batch, found in zip(batches, results, strict=True):
            numbers.append(batch.target.extras[_NUMBER][batch.target.segment > 0])
            values.append(found)
            done += len(numbers[-1])
            show(done, count_of(done, "tokens"))
    return np.concatenate(values)[np.argsort(np.concatenate(numbers))].astype(np.float64)


def pair_losses(
    objective: Any,
    params: Params,
    sources: Sequence[list[int]],
    extras: Sequence[Extras],
    targets: Sequence[list[int]],
) -> list[float]:
    """-log P(target | source) of each pair, in nats and with EOS."""
    # Rows as long as the one longest sentence would slow down all the others.
    by_length, losses = defaultdict(list), np.zeros(len(sources))
    for i, pair in enumerate(zip(sources, targets, strict=True)):
        by_length[max(_SHORTEST_ROW, power_of_two(max(map(len, pair))))].append(i)
    for length, group in by_length.items():
        source = Sentences.of([sources[i] for i in group], [extras[i] for i in group])
        target = Sentences.of([targets[i] for i in group])
        losses[group] = summed(token_values(objective, params, source, target, length), target)
    return losses.tolist()


def summed(
    values: Float[np.ndarray, " tokens"], sentences: Sentences
) -> Float[np.ndarray, " sentences"]:
    return np.add.reduceat(values, sentences.offsets[:-1])


def perplexity(loss: float) -> float:
    return math.exp(min(loss, 700))  # exp overflows above 709


@partial(jax.jit, static_argnums=0)
def _values(objective: Any, params: Params, batch: Batch) -> Array:
    with objective.model.target.precision():
        return objective.token_values(params, batch)
