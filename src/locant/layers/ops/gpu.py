"""How activations lie in memory. No result depends on it.

A GPU holds tokens position by position, and not sentence by sentence. The heads of all sentences
then lie at one stride, so cuBLAS reads and writes them in place, with no transposing.
"""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from locant.positions.base import Heads, Mask, Pairs

Vectors = Float[Array, "*tokens width"]
Rows = Float[Array, "rows width"]


@jax.jit
def as_rows(x: Vectors) -> Rows:
    """A row for each token, in the device's order."""
    return jax.lax.platform_dependent(
        cuda=lambda: jnp.moveaxis(x, -min(2, x.ndim), 0).reshape(-1, x.shape[-1]),
        default=lambda: x.reshape(-1, x.shape[-1]),
    )


@partial(jax.jit, static_argnums=1)
def from_rows(rows: Rows, tokens: tuple[int, ...]) -> Vectors:
    """The inverse of `as_rows`."""
    by_position = *tokens[-1:], *tokens[:-1], rows.shape[1]
    return jax.lax.platform_dependent(
        cuda=lambda: jnp.moveaxis(rows.reshape(by_position), 0, max(len(tokens) - 1, 0)),
        default=lambda: rows.reshape(*tokens, rows.shape[1]),
    )


def in_row_order(x: Vectors) -> Vectors:
    """x, stored as `as_rows` would read it. XLA fuses less where two orders meet."""
    if x.ndim != 3:
        return x
    return jax.lax.platform_dependent(
        cuda=lambda: with_layout_constraint(x, Layout((1, 0, 2))), default=lambda: x
    )


def kept(x: Array, dtype: DTypeLike) -> Array:
    """x in `dtype`, for a gradient to read. Without the barrier, XLA would keep the wider array."""
    return x if x.dtype == dtype else jax.lax.optimization_barrier(x.astype(dtype))


IMPLEMENTATION: Literal["cudnn", "xla"] = "cudnn"


def fused_attention(
    queries: Heads, keys: Heads, values: Heads, mask: Mask, bias: Pairs | None = None
) -> Heads:
    """softmax(q . k + bias) v over the visible keys. The queries already carry their scale."""
    # Only padding can have no visible key. Letting it see them all keeps its softmax finite.
    mask = mask | ~mask.any(axis=-1, keepdims=True)
    output = jax.nn.dot_product_attention(
        queries.swapaxes(1, 2),
        keys.swapaxes(1, 2),
        values.swapaxes(1, 2),
        bias=None if bias is None else bias.astype(queries.dtype),
        mask=mask[:, None].repeat(queries.shape[1], axis=1),  # under vmap, JAX wants one a head
        scale=1.0,
        implementation=IMPLEMENTATION,
    )
    return output.swapaxes(1, 2)
