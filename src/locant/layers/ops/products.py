"""Ordinary operations with their gradients written out, in the form that XLA runs fastest.

Each equals what autodiff derives, which the tests check. Only reverse mode is defined.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Pairs = Float[Array, "batch heads query key"]
Queries = Float[Array, "batch heads query width"]
Keys = Float[Array, "batch heads key width"]

FEW_ROWS, _FEW_QUERIES = 48, 8


@jax.custom_vjp
def project(
    x: Float[Array, "tokens inputs"], kernel: Float[Array, "inputs features"]
) -> Float[Array, "tokens features"]:
    return x @ kernel


def _project_backward(inputs: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    # Autodiff writes (dy^T x)^T, for which XLA computes dy again in transposed order.
    x, kernel = inputs
    return dy @ kernel.T, _transposed_product(x, dy)


project.defvjp(lambda *inputs: (project(*inputs), inputs), _project_backward)


def project_few(
    x: Float[Array, "tokens inputs"], transposed: Float[Array, "features inputs"]
) -> Float[Array, "tokens features"]:
    """(W^T x^T)^T, in float32.

    On a CPU, XLA repacks the right operand of every product. For up to FEW_ROWS tokens, repacking
    the weights would take longer than multiplying them.
    """
    barrier = jax.lax.optimization_barrier  # or XLA would turn the product back
    product = jnp.matmul(transposed.astype(x.dtype), barrier(x.T), preferred_element_type="float32")
    return barrier(product).T


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def normalise(
    x: Float[Array, "*tokens width"], epsilon: float, centre: bool
) -> Float[Array, "*tokens width"]:
    """(x - mean) / sqrt(variance + epsilon), or without `centre` x / sqrt(mean(x^2) + epsilon)."""
    return _normalise_forward(x, epsilon, centre)[0]


def _normalise_forward(x: Array, epsilon: float, centre: bool) -> tuple[Array, tuple[Array, Array]]:
    x = x - _mean(x) if centre else x
    deviation = jnp.sqrt(_mean(x * x) + epsilon)
    y = x / deviation
    return y, (y, deviation)


def _normalise_backward(
    epsilon: float, centre: bool, saved: tuple[Array, Array], dy: Array
) -> tuple[Array]:
    # XLA never duplicates a division. Without this last one, each layer would recompute the
    # norms' gradients of all the layers above it.
    y, deviation = saved
    centred = dy - _mean(dy) if centre else dy
    return ((centred - y * _mean(dy * y)) / deviation,)


normalise.defvjp(_normalise_forward, _normalise_backward)


def _mean(x: Float[Array, "*tokens width"]) -> Float[Array, "*tokens 1"]:
    return x.mean(axis=-1, keepdims=True)


@jax.custom_vjp
def dot_products(queries: Queries, keys: Keys) -> Pairs:
    """q_i . k_j, in float32. As in `project_few`, a few queries go on the right."""
    product = partial(jnp.einsum, "bhid,bhjd->bhij", preferred_element_type=jnp.float32)
    if 1 < queries.shape[2] <= _FEW_QUERIES:
        return jax.lax.optimization_barrier(product(keys, queries)).mT
    return product(queries, keys)


def _dot_products_backward(inputs: tuple[Queries, Keys], dy: Pairs) -> tuple[Queries, Keys]:
    queries, keys = inputs
    dy = dy.astype(keys.dtype)
    return dy @ keys, _sum_over_queries(dy, queries)


dot_products.defvjp(lambda *inputs: (dot_products(*inputs), inputs), _dot_products_backward)


@jax.custom_vjp
def masked_softmax(logits: Pairs, mask: Bool[Array, "batch query key"]) -> Pairs:
    """A row with no visible key, which only padding has, is uniform and so stays finite."""
    return jax.nn.softmax(jnp.where(mask[:, None], logits, -1e30))


def _masked_softmax_backward(weights: Pairs, dy: Pairs) -> tuple[Pairs, None]:
    # A hidden key's weight is 0, so its gradient needs no second pass of the mask.
    weighted = weights * dy
    return weighted - weights * weighted.sum(axis=-1, keepdims=True), None


masked_softmax.defvjp(lambda *inputs: (masked_softmax(*inputs),) * 2, _masked_softmax_backward)


@jax.custom_vjp
def weighted_sum(weights: Pairs, values: Keys) -> Queries:
    """sum_j alpha_ij v_j."""
    return weights @ values


def _weighted_sum_backward(inputs: tuple[Pairs, Keys], dy: Queries) -> tuple[Pairs, Keys]:
    weights, values = inputs
    return jnp.einsum("bhqd,bhkd->bhqk", dy, values), _sum_over_queries(weights, dy)


weighted_sum.defvjp(lambda *inputs: (weighted_sum(*inputs), inputs), _weighted_sum_backward)


def _sum_over_queries(pairs: Pairs, queries: Queries) -> Keys:
    """pairs^T queries, arranged so that the smaller of the two is the one transposed."""
    return _transposed_product(queries, pairs).mT


def _transposed_product(
    a: Float[Array, "... n p"], b: Float[Array, "... n q"]
) -> Float[Array, "... p q"]:
    """a^T b. XLA's fast CPU product takes no transposed left operand, so there it is copied."""
    return jax.lax.platform_dependent(
        cpu=lambda: jax.lax.optimization_barrier(a.mT) @ b, default=lambda: a.mT @ b
    )
