"""Attention's three steps, with their gradients written out in the form that XLA runs fastest.

Each equals what autodiff derives, which the tests check. Only reverse mode is defined.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from locant.layers.ops.cache import BeamArray
from locant.layers.ops.gpu import kept
from locant.layers.ops.linear import transposed_product
from locant.positions.base import Heads, Mask, Pairs

_FEW_QUERIES = 8


def dot_products(queries: Heads, keys: Heads | BeamArray) -> Pairs:
    """Q K^T, in float32."""
    if isinstance(keys, BeamArray):
        return keys.of_ancestors(_by_group(_dot_products, keys.by_sentence(queries), keys.stored))
    return _by_group(_dot_products, queries, keys)


def weighted_sum(weights: Pairs, values: Heads | BeamArray) -> Heads:
    """weights @ V."""
    if isinstance(values, BeamArray):
        return values.by_row(
            _by_group(_weighted_sum, values.onto_ancestors(weights), values.stored)
        )
    return _by_group(_weighted_sum, weights, values)


def _by_group(product: Callable[[Array, Heads], Array], x: Array, shared: Heads) -> Array:
    """The heads of `x` that share keys or values go as more queries, so nothing is copied."""
    grouped = x.reshape(len(x), shared.shape[1], -1, x.shape[-1])
    return product(grouped, shared).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _dot_products(queries: Heads, keys: Heads) -> Pairs:
    product = partial(jnp.einsum, "bhid,bhjd->bhij", preferred_element_type=jnp.float32)
    if 1 < queries.shape[2] <= _FEW_QUERIES:
        return jax.lax.platform_dependent(
            # As in `project_few`, a few queries go on the right.
            cpu=lambda: jax.lax.optimization_barrier(product(keys, queries)).mT,
            default=lambda: product(queries, keys),
        )
    return product(queries, keys)


def _dot_products_backward(inputs: tuple[Heads, Heads], dy: Pairs) -> tuple[Heads, Heads]:
    queries, keys = inputs
    dy = dy.astype(keys.dtype)
    return jax.lax.platform_dependent(
        cuda=lambda: (_heads("nqk,knd->qnd", dy, keys), _heads("nqk,qnd->knd", dy, queries)),
        default=lambda: (dy @ keys, _sum_over_queries(dy, queries)),
    )


def _dot_products_forward(queries: Heads, keys: Heads) -> tuple[Pairs, tuple[Heads, Heads]]:
    logits = jax.lax.platform_dependent(
        cuda=lambda: _pairs(queries, keys, "float32"), default=lambda: _dot_products(queries, keys)
    )
    return logits, (queries, keys)


_dot_products.defvjp(_dot_products_forward, _dot_products_backward)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def softmax(logits: Pairs, mask: Mask, dtype: DTypeLike = "float32") -> Pairs:
    """The softmax over visible keys. A row with none, as in padding, is uniform and so finite.

    The gradient reads the weights, which are kept in `dtype`.
    """
    return jax.nn.softmax(jnp.where(mask[:, None], logits, -1e30))


def _softmax_forward(logits: Pairs, mask: Mask, dtype: DTypeLike) -> tuple[Pairs, Pairs]:
    weights = softmax(logits, mask, dtype)
    return weights, kept(weights, dtype)


def _softmax_backward(dtype: DTypeLike, weights: Pairs, dy: Pairs) -> tuple[Pairs, None]:
    if weights.dtype != dy.dtype:  # rounded weights must sum to 1 again, for the terms to cancel
        weights = weights / weights.sum(axis=-1, keepdims=True, dtype=dy.dtype)
    # A hidden key's weight is 0, so its gradient needs no second pass of the mask.
    weighted = weights * dy
    return weighted - weights * weighted.sum(axis=-1, keepdims=True), None


softmax.defvjp(_softmax_forward, _softmax_backward)


@jax.custom_vjp
def _weighted_sum(weights: Pairs, values: Heads) -> Heads:
    return weights @ values


def _weighted_sum_backward(inputs: tuple[Pairs, Heads], dy: Heads) -> tuple[Pairs, Heads]:
    weights, values = inputs
    return jax.lax.platform_dependent(
        cuda=lambda: (_pairs(dy, values, dy.dtype), _heads("nqk,qnd->knd", weights, dy)),
        default=lambda: (jnp.einsum("bhqd,bhkd->bhqk", dy, values), _sum_over_queries(weights, dy)),
    )


def _weighted_sum_forward(weights: Pairs, values: Heads) -> tuple[Heads, tuple[Pairs, Heads]]:
    output = jax.lax.platform_dependent(
        cuda=lambda: _heads("nqk,knd->qnd", weights, values), default=lambda: weights @ values
    )
    return output, (weights, values)


_weighted_sum.defvjp(_weighted_sum_forward, _weighted_sum_backward)


def _sum_over_queries(pairs: Pairs, queries: Heads) -> Heads:
    """pairs^T queries, arranged so that the smaller of the two is the one transposed."""
    return transposed_product(queries, pairs).mT


# In training, a GPU's products see the heads as `layout.as_rows` lays them out.


def _by_position(x: Heads) -> Float[Array, "length batch*heads width"]:
    return jax.lax.collapse(jnp.moveaxis(x, 2, 0), 1, 3)


def _pairs(a: Heads, b: Heads, dtype: DTypeLike) -> Pairs:
    pairs = jnp.einsum("qnd,knd->nqk", *map(_by_position, (a, b)), preferred_element_type=dtype)
    # cuBLAS would add a scheme's bias itself, to a copy of it. The softmax reads it just once.
    return jax.lax.optimization_barrier(pairs).reshape(*a.shape[:3], -1)


def _heads(axes: str, pairs: Pairs, x: Heads) -> Heads:
    found = jnp.einsum(axes, jax.lax.collapse(pairs, 0, 2), _by_position(x))
    return jnp.moveaxis(found.reshape(len(found), *x.shape[:2], -1), 0, 2)
