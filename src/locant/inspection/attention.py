"""Records what a model's attention does on one pair, with no change to the model's code."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from locant.data.vocabulary import BOS
from locant.inference.translation import Source
from locant.layers.attention import Attention, CrossAttention
from locant.models.base import Params
from locant.models.encoder_decoder import EncoderDecoder
from locant.positions.base import Positions
from locant.positions.combined import Combined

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

    def forward(params: Params) -> tuple[dict[str, Array], dict[str, Array]]:
        weights: dict[str, list[Array]] = defaultdict(list)
        typical: dict[str, list[Array]] = defaultdict(list)

        def listen(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            result, module = method(*args, **kwargs), context.module
            if isinstance(module, Attention) and context.method_name == "weights":
                kind = "cross" if isinstance(module, CrossAttention) else module.path[0]
                weights[kind].append(result[0].astype(jnp.float32))
            elif isinstance(module, Combined) and context.method_name == "rotate":
                typical[module.path[0]].append(args[0][0].astype(jnp.float32).mean(axis=1))
            return result

        with nn.intercept_methods(listen):
            model.apply(
                {"params": params},
                jnp.array([source.ids]),
                one_sentence(len(source.ids), source.extras),
                jnp.array([[BOS, *target[:-1]]]),
                one_sentence(len(target)),
            )
        # Each layer rotates its queries, then its keys.
        pairs = {k: jnp.stack(v).reshape(-1, 2, *v[0].shape) for k, v in typical.items()}
        return {kind: jnp.stack(layers) for kind, layers in weights.items()}, pairs

    return Recording(*jax.device_get(jax.jit(forward)(params)))


def by_offset(maps: Maps) -> tuple[range, Float[np.ndarray, "layers heads offsets"]]:
    """The weight that each head gives to each offset j - i, in the mean over queries."""
    length = maps.shape[-1]
    offsets = range(1 - length, length)
    return offsets, np.stack([maps.trace(d, -2, -1) for d in offsets], axis=-1) / length
