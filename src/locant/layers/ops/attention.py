"""Attention's three steps, with their gradients written out in the form that XLA runs fastest.

Each equals what autodiff derives, which the tests check. Only reverse mode is defined.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array

from locant.layers.ops.cache import BeamArray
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
    # As in `project_few`, a few queries go on the right.
    product = partial(jnp.einsum, "bhid,bhjd->bhij", preferred_element_type=jnp.float32)
    if 1 < queries.shape[2] <= _FEW_QUERIES:
        return jax.lax.optimization_barrier(product(keys, queries)).mT
    return product(queries, keys)


def _dot_products_backward(inputs: tuple[Heads, Heads], dy: Pairs) -> tuple[Heads, Heads]:
    queries, keys = inputs
    dy = dy.astype(keys.dtype)
    return dy @ keys, _sum_over_queries(dy, queries)


_dot_products.defvjp(lambda *inputs: (_dot_products(*inputs), inputs), _dot_products_backward)


@jax.custom_vjp
def softmax(logits: Pairs, mask: Mask) -> Pairs:
    """The softmax over visible keys. A row with none, as in padding, is uniform and so finite."""
    return jax.nn.softmax(jnp.where(mask[:, None], logits, -1e30))


def _softmax_backward(weights: Pairs, dy: Pairs) -> tuple[Pairs, None]:
    # A hidden key's weight is 0, so its gradient needs no second pass of the mask.
    weighted = weights * dy
    return weighted - weights * weighted.sum(axis=-1, keepdims=True), None


softmax.defvjp(lambda *inputs: (softmax(*inputs),) * 2, _softmax_backward)


@jax.custom_vjp
def _weighted_sum(weights: Pairs, values: Heads) -> Heads:
    return weights @ values


def _weighted_sum_backward(inputs: tuple[Pairs, Heads], dy: Heads) -> tuple[Pairs, Heads]:
    weights, values = inputs
    return jnp.einsum("bhqd,bhkd->bhqk", dy, values), _sum_over_queries(weights, dy)


_weighted_sum.defvjp(lambda *inputs: (_weighted_sum(*inputs), inputs), _weighted_sum_backward)


def _sum_over_queries(pairs: Pairs, queries: Heads) -> Heads:
    """pairs^T queries, arranged so that the smaller of the two is the one transposed."""
    return transposed_product(queries, pairs).mT
