"""The norms' arithmetic, with its gradient written out. Only reverse mode is defined."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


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
