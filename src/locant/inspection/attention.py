"""Records what a model's attention does on one pair."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from locant.data.vocabulary import BOS
from locant.models.base import Params
from locant.models.encoder_decoder import EncoderDecoder
from locant.positions.base import Positions
from locant.tasks.translation.task import Source

Maps = Float[np.ndarray, "layers heads query key"]


class Recording(NamedTuple):
    weights: dict[str, Maps]  # for "encoder", "decoder" and "cross"
    # For each stack: its mean query and mean key, before the scheme has touched them.
    typical: dict[str, Float[np.ndarray, "layers 2 heads d_k"]]


def one_sentence(length: int, extras: dict[str, Any] | None = None) -> Positions:
    rows = {name: jnp.asarray(values)[None] for name, values in (extras or {}).items()}
    return Positions.unpacked(jnp.ones((1, length), bool)).replace(extras=rows)


def record(model: EncoderDecoder, params: Params, source: Source, target: list[int]) -> Recording:
    """The decoder is given `target`. Its row t is the step that predicts token t."""

    def forward(params: Params) -> Any:
        inputs = jnp.array([source.ids]), one_sentence(len(source.ids), source.extras)
        fed = jnp.array([[BOS, *target[:-1]]]), one_sentence(len(target))
        return model.apply({"params": params}, *inputs, *fed, mutable="intermediates")[1]

    sown = jax.device_get(jax.jit(forward)(params))["intermediates"]

    def by_layer(stack: str, part: str, name: str) -> np.ndarray:
        blocks = (sown[stack][f"block_{i}"] for i in range(len(sown[stack])))
        return np.stack([block[f"{part}_attention"][name][0][0] for block in blocks]).astype("f")

    weights, typical = {"cross": by_layer("decoder", "cross", "weights")}, {}
    for stack in ("encoder", "decoder"):
        weights[stack] = by_layer(stack, "self", "weights")
        means = [by_layer(stack, "self", name).mean(axis=2) for name in ("queries", "keys")]
        typical[stack] = np.stack(means, axis=1)
    return Recording(weights, typical)


def by_offset(maps: Maps) -> tuple[range, Float[np.ndarray, "layers heads offsets"]]:
    """The weight that each head gives to each offset j - i, in the mean over queries."""
    length = maps.shape[-1]
    offsets = range(1 - length, length)
    return offsets, np.stack([maps.trace(d, -2, -1) for d in offsets], axis=-1) / length
