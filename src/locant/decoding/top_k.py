"""The largest few of many numbers."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

_BLOCK = 64


def top_k(x: Float[Array, "rows n"], k: int) -> tuple[Float[Array, "rows k"], Int[Array, "rows k"]]:
    """Equals jax.lax.top_k. The k largest lie in the k blocks whose maxima are largest."""
    rows, n = x.shape
    if n <= 4 * k * _BLOCK:
        return jax.lax.top_k(x, k)
    padded = jnp.pad(x, [(0, 0), (0, -n % _BLOCK)], constant_values=-jnp.inf)
    blocks = padded.reshape(rows, -1, _BLOCK)
    # In their own order, so that a tie still goes to the lower index.
    chosen = jnp.sort(jax.lax.top_k(blocks.max(axis=-1), k)[1])
    row = jnp.arange(rows)[:, None]
    values, place = jax.lax.top_k(blocks[row, chosen].reshape(rows, -1), k)
    return values, chosen[row, place // _BLOCK] * _BLOCK + place % _BLOCK
