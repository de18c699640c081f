"""Records what a model's attention does on one example."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from locant.inference import recording
from locant.models.base import Model, Params
from locant.positions.base import Positions
from locant.tasks.base import StackInput

Maps = Float[np.ndarray, "layers heads query key"]


class Recording(NamedTuple):
    weights: dict[str, Maps]  # for those of "encoder", "decoder" and "cross" that the model has
    # For each stack: its mean query and mean key, before the scheme has touched them.
    typical: dict[str, Float[np.ndarray, "layers 2 heads d_k"]]


def one_sentence(length: int, extras: dict[str, Any] | None = None) -> Positions:
    return recording.model_inputs([[([0] * length, extras or {})]])[1]


def record(model: Model, params: Params, texts: Sequence[StackInput]) -> Recording:
    """`texts` has what each stack reads."""
    inputs, parts = recording.model_inputs([texts]), ("weights", "queries", "keys")
    found = jax.device_get(recording.record(model, params, inputs, parts))
    weights, queries, keys = jax.tree.map(lambda x: x[0], found)
    typical = {stack: np.stack([queries[stack], keys[stack]], 1).mean(axis=3) for stack in keys}
    return Recording(weights, typical)


def by_offset(maps: Maps) -> tuple[range, Float[np.ndarray, "layers heads offsets"]]:
    """The weight that each head gives to each offset j - i, in the mean over queries."""
    length = maps.shape[-1]
    offsets = range(1 - length, length)
    return offsets, np.stack([maps.trace(d, -2, -1) for d in offsets], axis=-1) / length
