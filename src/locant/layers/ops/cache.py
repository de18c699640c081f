"""How keys and values are stored between decoding steps, so that no step computes them again."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from locant.positions.base import CacheIndex, Heads, Mask, Pairs, Positions, Tokens, attention_mask


class KVCache(NamedTuple):
    """One layer's keys and values, each [batch, heads, length, width] or a BeamArray."""

    keys: Any
    values: Any
    kept: tuple[Float[Array, "batch length ..."], ...] = ()  # what schemes cache with History.keep


class Cache(NamedTuple):
    """A decoder's key-value cache. Unwritten entries are padding, which the mask hides."""

    positions: Positions
    layers: tuple[KVCache, ...]


class Memory(struct.PyTreeNode):
    """The encoded source. All the beams of a sentence share one copy."""

    tokens: Tokens
    positions: Positions
    layers: Sequence[KVCache]
    focus: Mask | None = None  # if set, the only source tokens that may be attended to

    def by_sentence(self, queries: Positions) -> Positions:
        return jax.tree.map(lambda x: x.reshape(len(self.tokens), -1), queries)

    def mask(self, queries: Positions) -> Mask:
        mask = attention_mask(self.by_sentence(queries), self.positions)
        return mask if self.focus is None else mask & self.focus


class BeamArray(struct.PyTreeNode):
    """The keys or values of all beams, stored so that reordering the beams copies none of them.

    A key stays where its beam wrote it. Each query is multiplied with the keys of all the
    sentence's beams, which reads no more memory, and selects the products of its own ancestors.
    """

    stored: Heads  # for each sentence, entry t * beam + b is token t of beam b
    ancestors: Int[Array, "sentences beam length"]  # the entries that hold each beam's prefix

    @classmethod
    def of(cls, x: Heads, beam: int) -> Self:
        """Every beam starts with its sentence's keys or values in `x`."""
        shape = len(x), beam, x.shape[2]
        return cls(jnp.repeat(x, beam, 2), jnp.broadcast_to(beam * jnp.arange(shape[2]), shape))

    @property
    def beam(self) -> int:
        return self.ancestors.shape[1]

    def by_sentence(self, x: Float[Array, "rows heads 1 n"]) -> Float[Array, "batch heads beam n"]:
        return x.reshape(-1, self.beam, x.shape[1], x.shape[3]).swapaxes(1, 2)

    def by_row(self, x: Float[Array, "batch heads beam n"]) -> Float[Array, "rows heads 1 n"]:
        return x.swapaxes(1, 2).reshape(-1, x.shape[1], 1, x.shape[3])

    def of_ancestors(self, x: Float[Array, "batch heads beam stored"]) -> Pairs:
        """Selects, for each beam, the entries that belong to its prefix."""
        return self.by_row(_take(x, self.ancestors[:, None], -1))

    def onto_ancestors(self, x: Pairs) -> Float[Array, "batch heads beam stored"]:
        """The reverse of `of_ancestors`, with 0 for the other beams' keys."""
        x, ancestors = (jnp.repeat(y, self.beam, -1) for y in (self.by_sentence(x), self.ancestors))
        return jnp.where(ancestors[:, None] == jnp.arange(ancestors.shape[-1]), x, 0)

    def following(self, parents: Int[Array, "sentences beam"]) -> Self:
        return self.replace(ancestors=_take(self.ancestors, parents[..., None], 1))


def dense(x: Heads | BeamArray, heads: int) -> Heads:
    """A plain array with `heads` heads. XLA makes this copy only if a scheme reads it."""
    if isinstance(x, BeamArray):
        by_beam = _take(x.stored[:, :, None], x.ancestors[:, None, ..., None], -2)
        x = jax.lax.collapse(by_beam.swapaxes(1, 2), 0, 2)
    return x if x.shape[1] == heads else jnp.repeat(x, heads // x.shape[1], axis=1)


def write(cache: KVCache, new: KVCache, cache_index: CacheIndex) -> KVCache:
    """Writes `new` at `cache_index`. It must fit, or JAX silently moves it to the left."""

    def put(old: Heads | BeamArray, x: Heads) -> Heads | BeamArray:
        if not isinstance(old, BeamArray):
            return jax.lax.dynamic_update_slice_in_dim(old, x, cache_index, 2)
        first = cache_index * old.beam
        stored = jax.lax.dynamic_update_slice_in_dim(old.stored, old.by_sentence(x), first, 2)
        return BeamArray(
            stored, old.ancestors.at[:, :, cache_index].set(first + jnp.arange(old.beam))
        )

    return KVCache(put(cache.keys, new.keys), put(cache.values, new.values))


def write_positions(old: Positions, new: Positions, cache_index: CacheIndex) -> Positions:
    return jax.tree.map(
        lambda a, b: jax.lax.dynamic_update_slice_in_dim(a, b, cache_index, 1), old, new
    )


def padded(tree: Any, size: int, axis: int) -> Any:
    """Pads each array with zeros, up to `size` along `axis`."""

    def pad(x: Array) -> Array:
        return jnp.pad(x, [(0, size - n if i == axis else 0) for i, n in enumerate(x.shape)])

    return jax.tree.map(pad, tree)


def _take(x: Array, index: Array, axis: int) -> Array:
    return jnp.take_along_axis(x, index, axis, mode="promise_in_bounds")
