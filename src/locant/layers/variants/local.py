"""Attention within blocks of a document, in linear time and memory (Liu et al. 2018)."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.config.schema import ModelConfig
from locant.layers.attention import Context, Seen, SelfAttention
from locant.layers.cache import padded
from locant.layers.ops.products import Queries
from locant.positions.base import Positions
from locant.positions.combined import Combined
from locant.positions.distances import attention_mask


class LocalAttention(SelfAttention):
    """Token i sees j <= i if i // block = j // block.

    A packed document may start at any slot, so its blocks straddle the row's chunks of that many
    slots. Each chunk of queries therefore meets its own keys and those of the chunk before.
    """

    @staticmethod
    def context(
        config: ModelConfig,
        scheme: Combined,
        positions: Positions,
        cache: Positions | None,
        slot: Any,
    ) -> Context:
        block, queries, keys = config.local_block, positions, positions if cache is None else cache
        if cache is None and positions.index.shape[1] > 2 * block:
            queries, keys = _chunks(positions, block, 1), _chunk_pairs(positions, block, 1)
        mask = attention_mask(queries, keys, causal=True)
        mask &= queries.index[:, :, None] // block == keys.index[:, None, :] // block
        return Context(scheme, positions, scheme.relate(queries, keys), mask, slot)

    def attend(self, queries: Queries, seen: Seen, context: Context) -> Queries:
        batch, heads, length, _ = queries.shape
        block = context.mask.shape[1]
        if block == length:  # a short row, or a step with the cache
            return super().attend(queries, seen, context)
        output = super().attend(_chunks(queries, block, 2), _chunk_pairs(seen, block, 2), context)
        output = output.reshape(batch, -1, *output.shape[1:]).swapaxes(1, 2)
        return output.reshape(batch, heads, -1, output.shape[-1])[:, :, :length]


def _chunks(tree: Any, block: int, axis: int) -> Any:
    """Each chunk of `block` slots along `axis` as a row of its own."""
    return jax.tree.map(lambda x: jax.lax.collapse(_split(x, block, axis), 0, 2), tree)


def _chunk_pairs(tree: Any, block: int, axis: int) -> Any:
    """As `_chunks`, each after the chunk before it. Before the first comes padding."""

    def pair(x: Array) -> Array:
        own = _split(x, block, axis)
        before = jnp.concatenate([jnp.zeros_like(own[:, :1]), own[:, :-1]], axis=1)
        return jax.lax.collapse(jnp.concatenate([before, own], axis + 1), 0, 2)

    return jax.tree.map(pair, tree)


def _split(x: Float[Array, "batch ..."], block: int, axis: int) -> Float[Array, "batch chunks ..."]:
    x = padded(x, -(-x.shape[axis] // block) * block, axis)
    return jnp.moveaxis(x.reshape(*x.shape[:axis], -1, block, *x.shape[axis + 1 :]), axis, 1)
