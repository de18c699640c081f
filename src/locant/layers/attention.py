"""Multi-head attention (Vaswani et al. 2017, section 3.2). It names no position scheme."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from locant.config.schema import ModelConfig
from locant.layers.basic import Linear, product_dtype
from locant.layers.cache import BeamKeyValues, KeyValues
from locant.layers.dropout import Dropout
from locant.layers.ops.fused import fused_attention
from locant.layers.ops.products import Pairs, Queries, masked_softmax
from locant.layers.variants.relu_attention import relu_weights
from locant.positions.base import Positions
from locant.positions.combined import Combined
from locant.positions.distances import attention_mask

Seen = KeyValues | BeamKeyValues
_WEIGHTS: dict[str, Callable[[Pairs, Array], Pairs]] = {
    "softmax": masked_softmax,
    "relu": relu_weights,
}


class Context(NamedTuple):
    """What a stack works out once for all its self-attention layers of one kind."""

    scheme: Combined
    positions: Positions
    relation: Any
    mask: Bool[Array, "batch query key"]
    slot: Int[Array, ""] | int  # where these tokens go in the cache, if there is one


class Attention(nn.Module):
    """What both kinds of attention share."""

    config: ModelConfig

    def setup(self) -> None:
        self.key_features = self.config.heads * self.config.key_width
        self.value_features = self.config.heads * self.config.value_width
        self.scale = self.config.key_width**-0.5 if self.config.scale_attention else 1.0
        self.fused = self.config.attention_kernel == "cudnn"
        self.output = Linear(self.config, self.config.d_model)
        self.dropout = Dropout(self.config.attention_dropout)

    def weights(self, logits: Pairs, mask: Bool[Array, "batch query key"]) -> Pairs:
        return _WEIGHTS[self.config.attention_weights](logits, mask)

    def dropped(self, weights: Pairs) -> Pairs:
        return self.dropout(weights).astype(product_dtype(self.config))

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

    def setup(self) -> None:
        super().setup()
        self.query_key_value = Linear(self.config, 2 * self.key_features + self.value_features)

    @staticmethod
    def context(
        config: ModelConfig,
        scheme: Combined,
        positions: Positions,
        cache: Positions | None,
        slot: Any,
    ) -> Context:
        """`cache` has the positions of all that a cache holds, with these tokens among them."""
        keys = positions if cache is None else cache
        mask = attention_mask(positions, keys, scheme.stack.causal)
        return Context(scheme, positions, scheme.relate(positions, keys), mask, slot)

    def __call__(
        self, x: Float[Array, "batch length d_model"], context: Context, past: Any
    ) -> tuple[Float[Array, "batch length d_model"], Any]:
        scheme, positions, relation, mask, slot = context
        queries, keys, values = self.projections(x, context)
        new = KeyValues(
            scheme.rotate(self.split_heads(keys), positions, self.layer), self.split_heads(values)
        )
        if self.fused and past is None:
            output = fused_attention(queries, new.keys, new.values, mask, scheme.bias(relation))
            return self.merge_heads(output), new
        seen = new if past is None else past.adding(new, slot)
        return self.merge_heads(self.attend(queries, seen, context)), seen

    def projections(
        self, x: Float[Array, "batch length d_model"], context: Context
    ) -> tuple[Queries, Float[Array, "batch length keys"], Float[Array, "batch length values"]]:
        """Only the queries are ready for use."""
        queries, keys, values = jnp.split(
            self.query_key_value(x), [self.key_features, 2 * self.key_features], -1
        )
        queries = self.split_heads(queries) * self.scale
        return context.scheme.rotate(queries, context.positions, self.layer), keys, values

    def attend(self, queries: Queries, seen: Seen, context: Context) -> Queries:
        scheme, _, relation, mask, _ = context
        logits = scheme.score(seen.logits(queries), queries, seen.keys, relation, self.layer)
        weights = self.dropped(self.weights(logits, mask))
        return scheme.mix(seen.mixture(weights), weights, relation, self.layer)


class CrossAttention(Attention):
    def setup(self) -> None:
        super().setup()
        self.query = Linear(self.config, self.key_features)
        self.key_value = Linear(self.config, self.key_features + self.value_features)

    def key_values(self, encoded: Float[Array, "batch length d_model"]) -> KeyValues:
        parts = jnp.split(self.key_value(encoded), [self.key_features], -1)
        return KeyValues(*map(self.split_heads, parts))

    def __call__(
        self,
        x: Float[Array, "rows length d_model"],
        source: KeyValues,
        mask: Bool[Array, "batch query key"],
    ) -> tuple[Float[Array, "rows length d_model"], Float[Array, "batch query key"]]:
        """A sentence's beams are neighbouring rows. As one row of queries they share its keys.

        Also gives the heads' mean weights, which XLA computes only if something uses them.
        """
        queries = self.split_heads(self.query(x.reshape(*mask.shape[:2], -1))) * self.scale
        weights = self.weights(source.logits(queries), mask)
        if self.fused:
            output = fused_attention(queries, source.keys, source.values, mask)
        else:
            output = source.mixture(self.dropped(weights))
        return self.merge_heads(output).reshape(x.shape), weights.mean(axis=1)
