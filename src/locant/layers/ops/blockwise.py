"""Self-attention for a block of queries at a time, in memory that is linear in the length.

To a scheme, a block is a cached step of several tokens. Each query still meets all its keys at
once, so no hook needs a running softmax. The backward pass computes each block again.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from locant.layers.attention import Context
from locant.layers.basic import Dropout
from locant.layers.ops.cache import KVCache, padded
from locant.layers.ops.dropout import first_numbers, keep_elements
from locant.positions.base import Heads, History, Pairs, Slot
from locant.positions.combined import Combined
from locant.positions.microbatch import batch_key

Attend = Callable[..., tuple[Heads, Pairs]]

_FEWEST_BLOCKS = 8  # a shorter row is not worth computing twice
# Each stage of a causal row leaves out the keys after it, and is one more loop to compile.
_STAGES = 4


class _Replay(History):
    """A block's history. What its tokens would keep is there already, from the whole row."""

    def keep(self, x: Array) -> Array:
        self.kept.append((self.cached or ())[len(self.kept)])
        return self.kept[-1]


def is_long(length: int, block: int) -> bool:
    return 0 < _FEWEST_BLOCKS * block < length


def attend_in_blocks(
    attend: Attend, block: int, queries: Heads, source: KVCache, context: Context, dropout: Dropout
) -> tuple[Heads, Pairs]:
    """Equals `attend`. XLA computes the whole row's weights only if something uses them."""
    scheme, _, history, layer = context
    length = queries.shape[2]
    if history.cached is not None or not is_long(length, block) or scheme.needs_whole_rows():
        return attend(queries, source, context, dropout)

    _, weights = attend(queries, source, context, lambda weights: weights)
    count, drop = -(-length // block), _dropout_of_part(dropout, length)
    by_head = padded((queries, source), count * block, 2)
    positions, stream, kept = padded((history.key, *history.read), count * block, 1)

    def one_block(before: int, span: int, first: Int[Array, ""]) -> Heads:
        """The queries from slot `first` on, against `span` keys from `before` slots earlier."""
        start = jnp.clip(first - before, 0, count * block - span) if before < length else 0
        query, x = _slice((positions, stream), first, block, 1)
        key, cached = _slice((positions, kept), start, span, 1)
        _, relation, near, _ = Context.of(scheme, query, key).in_layer(layer)
        near = _Replay(query, key, near.mask, first - start, cached)
        part = Context(scheme, scheme.relate_layer(relation, x, near, layer), near, layer)
        heads = _slice(by_head[0], first, block, 2), _slice(by_head[1], start, span, 2)
        return attend(*heads, part, partial(drop, first, start))[0]

    outputs = [
        jax.lax.map(jax.checkpoint(partial(one_block, before, span), prevent_cse=False), firsts)
        for firsts, before, span in _stages(scheme, layer, block, count)
    ]
    output = jax.lax.collapse(jnp.moveaxis(jnp.concatenate(outputs), 0, 2), 2, 4)
    return output[:, :, :length], weights


def _stages(
    scheme: Combined, layer: int, block: int, count: int
) -> list[tuple[Int[np.ndarray, " blocks"], int, int]]:
    """Runs of blocks: their first slots, how far back their keys start, and how many those are."""
    firsts, row = block * np.arange(count), block * count
    if scheme.needs_every_key(layer):
        return [(firsts, row, row)]
    reach = scheme.window(layer) or row
    if (span := block + reach * (1 if scheme.stack.causal else 2)) <= row // 2:
        return [(firsts, reach, span)]
    ends = np.linspace(0, count, 1 + (_STAGES if scheme.stack.causal else 1), dtype=int)
    return [(firsts[start:end], row, block * int(end)) for start, end in pairwise(ends)]


def _dropout_of_part(dropout: Dropout, length: int) -> Callable[[Slot, Slot, Pairs], Pairs]:
    """Drops the weights that `dropout` would drop in the whole row."""
    if dropout.rate == 0 or (key := batch_key(dropout)) is None:
        return lambda first, start, weights: weights

    def drop(first: Slot, start: Slot, weights: Pairs) -> Pairs:
        rows, heads = weights.shape[:2]
        low, high = (x.reshape(rows, heads, 1, 1) for x in first_numbers(rows * heads, length**2))
        i, j = jnp.indices(weights.shape[2:], jnp.uint32, sparse=True)
        numbers = low + (i + jnp.uint32(first)) * length + j + jnp.uint32(start)
        keep = keep_elements(key, numbers, dropout.rate, high)
        return jnp.where(keep, weights * (1 / (1 - dropout.rate)), 0)

    return drop


def _slice(tree: Any, start: Slot, size: int, axis: int) -> Any:
    return jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size, axis), tree)
