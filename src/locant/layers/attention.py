"""Multi-head attention (Vaswani et al. 2017, section 3.2). It names no position scheme."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from locant.config.schema import ModelConfig
from locant.layers.basic import Linear
from locant.layers.cache import KeyValues, write
from locant.layers.dropout import Dropout
from locant.positions.base import Positions, PositionScheme


class Context(NamedTuple):
    """What a stack works out once for the self-attention of all its layers."""

    scheme: PositionScheme
    positions: Positions
    relation: Any
    mask: Bool[Array, "batch query key"]
    slot: Int[Array, ""] | int  # where these tokens go in the cache, if there is one


class Attention(nn.Module):
    """The projections and the softmax that both kinds of attention share."""

    config: ModelConfig

    def setup(self) -> None:
        config = self.config
        self.query = Linear(config, config.heads * config.key_width)
        self.key = Linear(config, config.heads * config.key_width)
        self.value = Linear(config, config.heads * config.value_width)
        self.output = Linear(config, config.d_model)
        self.dropout = Dropout(config.attention_dropout)

    def queries(
        self, x: Float[Array, "batch length d_model"]
    ) -> Float[Array, "batch heads length d_k"]:
        scale = self.config.key_width**-0.5 if self.config.scale_attention else 1.0
        return self.split_heads(self.query(x) * scale)

    def key_values(self, x: Float[Array, "batch length d_model"]) -> KeyValues:
        return KeyValues(self.split_heads(self.key(x)), self.split_heads(self.value(x)))

    def weights(
        self, logits: Float[Array, "batch heads query key"], mask: Bool[Array, "batch query key"]
    ) -> Float[Array, "batch heads query key"]:
        # A finite floor keeps a row with no visible key, which only padding has, free of NaN.
        logits = jnp.where(mask[:, None], logits, -1e30)
        return self.dropout(jax.nn.softmax(logits)).astype(self.config.dtype)

    def split_heads(
        self, x: Float[Array, "batch length features"]
    ) -> Float[Array, "batch heads length width"]:
        return x.reshape(*x.shape[:2], self.config.heads, -1).swapaxes(1, 2)

    def merge_heads(
        self, x: Float[Array, "batch heads length d_v"]
    ) -> Float[Array, "batch length d_model"]:
        return self.output(x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1))


class SelfAttention(Attention):
    layer: int

    def __call__(
        self, x: Float[Array, "batch length d_model"], context: Context, past: KeyValues | None
    ) -> tuple[Float[Array, "batch length d_model"], KeyValues]:
        scheme, positions, relation, mask, slot = context
        queries = scheme.rotate(self.queries(x), positions, self.layer)
        seen = self.key_values(x)
        seen = seen.replace(keys=scheme.rotate(seen.keys, positions, self.layer))
        if past is not None:
            seen = write(past, seen, slot, axis=2)

        logits = scheme.score(_dot(queries, seen.keys), queries, seen.keys, relation, self.layer)
        weights = self.weights(logits, mask)
        output = scheme.mix(weights @ seen.values, weights, relation, self.layer)
        return self.merge_heads(output), seen


class CrossAttention(Attention):
    def __call__(
        self,
        x: Float[Array, "rows length d_model"],
        source: KeyValues,
        mask: Bool[Array, "batch query key"],
    ) -> Float[Array, "rows length d_model"]:
        """A sentence's beams are neighbouring rows. As one row of queries they share its keys."""
        queries = self.queries(x.reshape(*mask.shape[:2], -1))
        weights = self.weights(_dot(queries, source.keys), mask)
        return self.merge_heads(weights @ source.values).reshape(x.shape)


def _dot(
    queries: Float[Array, "batch heads query d_k"], keys: Float[Array, "batch heads key d_k"]
) -> Float[Array, "batch heads query key"]:
    return jnp.einsum("bhqd,bhkd->bhqk", queries, keys, preferred_element_type=jnp.float32)
