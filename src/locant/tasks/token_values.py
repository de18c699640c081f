"""Runs a model over packed rows, and returns what it gives for each token in the tokens' order."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from locant.data.packing import Batch, Sentences, evaluation_batches
from locant.models.base import Params
from locant.terminal import progress_bar

_BATCH_SLOTS = 2048
_NUMBER = "number"


def token_values(
    objective: Any, params: Params, source: Sentences, target: Sentences, length: int
) -> Float[np.ndarray, "tokens ..."]:
    """Of `objective.token_values(params, batch)`, which has a value or a vector for each slot."""
    objective, total = replace(objective, model=objective.model.unfused()), len(target.tokens)
    numbered = target._replace(extras={**target.extras, _NUMBER: np.arange(total)})
    rows, numbers, values = max(1, min(_BATCH_SLOTS // length, target.size)), [], []
    with progress_bar("Scoring", total) as show:
        done = 0
        for batch in evaluation_batches(source, numbered, rows, length):
            real = batch.target.segment > 0
            numbers.append(batch.target.extras[_NUMBER][real])
            values.append(np.asarray(_values(objective, params, batch))[real])
            done += len(numbers[-1])
            show(done, f"{done:,} tokens")
    return np.concatenate(values)[np.argsort(np.concatenate(numbers))].astype(np.float64)


def summed(
    values: Float[np.ndarray, " tokens"], sentences: Sentences
) -> Float[np.ndarray, " sentences"]:
    return np.add.reduceat(values, sentences.offsets[:-1])


def _call(objective: Any, params: Params, batch: Batch) -> Any:
    return objective.token_values(params, batch)


_values: Callable[[Any, Params, Batch], Any] = jax.jit(_call, static_argnums=0)
