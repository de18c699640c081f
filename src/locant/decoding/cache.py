"""A decoder's cache under a search: a row for each beam, which follows that beam's parent.

Keys and values are never copied. All else is small, such as an LSTM's state, and moves by rows.
"""

from typing import Any

import jax
import jax.numpy as jnp

from locant.decoding.search import Parents
from locant.layers.ops.cache import BeamArray, Cache, KVCache, padded


def for_beams(cache: Any, beam: int) -> Any:
    """Each sentence's row becomes the start of so many beams."""

    def spread(x: Any) -> Any:
        if not isinstance(x, KVCache):
            return jnp.repeat(x, beam, axis=0)
        keys, values = (BeamArray.of(y, beam) for y in (x.keys, x.values))
        return KVCache(keys, values, for_beams(x.kept, beam))

    if beam == 1:
        return cache
    return jax.tree.map(spread, cache, is_leaf=lambda x: isinstance(x, KVCache))


def following(cache: Any, parents: Parents) -> Any:
    """Each beam takes over the past of its parent."""
    sentences, beam = parents.shape
    rows = (jnp.arange(sentences)[:, None] * beam + parents).ravel()

    def follow(x: Any) -> Any:
        return x.following(parents) if isinstance(x, BeamArray) else x[rows]

    if beam == 1:
        return cache
    return jax.tree.map(follow, cache, is_leaf=lambda x: isinstance(x, BeamArray))


def widened(cache: Any, slots: int) -> Any:
    """The cache with room for so many tokens. A recurrent state does not grow."""

    def widen(x: Any) -> Any:
        if not isinstance(x, BeamArray):
            return padded(x, slots, axis=2)
        return BeamArray(padded(x.stored, slots * x.beam, 2), padded(x.ancestors, slots, 2))

    if not isinstance(cache, Cache):
        return cache
    layers = (KVCache(widen(k), widen(v), padded(kept, slots, 1)) for k, v, kept in cache.layers)
    return Cache(padded(cache.positions, slots, axis=1), tuple(layers))
