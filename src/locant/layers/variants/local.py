"""Attention within blocks of a document, in linear time and memory (Liu et al. 2018)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.layers.attention import Context
from locant.layers.basic import Dropout
from locant.layers.ops.cache import KVCache, padded
from locant.positions.base import Heads, Pairs


def attend_locally(
    attend: Callable[..., tuple[Heads, Pairs]],
    block: int,
    queries: Heads,
    source: KVCache,
    context: Context,
    dropout: Dropout,
) -> tuple[Heads, Pairs]:
    """`attend`, where token i sees j <= i only if i // block = j // block.

    A packed document may start at any slot, so its blocks straddle the row's chunks of that many
    slots. Each chunk of queries therefore meets its own keys and those of the chunk before.
    """
    batch, heads, length, _ = queries.shape
    query, key = context.history.query, context.history.key
    if chunked := context.history.cached is None and length > 2 * block:
        query, key = _chunks(query, block, 1), _chunk_pairs(key, block, 1)
        queries, source = _chunks(queries, block, 2), _chunk_pairs(source, block, 2)
        context = Context.of(context.scheme, query, key).in_layer(context.layer)
    same_block = query.index[:, :, None] // block == key.index[:, None, :] // block
    output, weights = attend(queries, source, context.within(same_block), dropout)
    if chunked:
        output = output.reshape(batch, -1, *output.shape[1:]).swapaxes(1, 2)
        output = output.reshape(batch, heads, -1, output.shape[-1])[:, :, :length]
    return output, weights


def _chunks(tree: Any, block: int, axis: int) -> Any:
    """Each chunk of `block` slots along `axis` as a row of its chunks."""
    return jax.tree.map(lambda x: jax.lax.collapse(_split(x, block, axis), 0, 2), tree)


def _chunk_pairs(tree: Any, block: int, axis: int) -> Any:
    """Each chunk as a row, after the chunk before it. Before the first comes padding."""

    def pair(x: Array) -> Array:
        chunks = _split(x, block, axis)
        before = jnp.concatenate([jnp.zeros_like(chunks[:, :1]), chunks[:, :-1]], axis=1)
        return jax.lax.collapse(jnp.concatenate([before, chunks], axis + 1), 0, 2)

    return jax.tree.map(pair, tree)


def _split(x: Float[Array, "batch ..."], block: int, axis: int) -> Float[Array, "batch chunks ..."]:
    x = padded(x, -(-x.shape[axis] // block) * block, axis)
    return jnp.moveaxis(x.reshape(*x.shape[:axis], -1, block, *x.shape[axis + 1 :]), axis, 1)
