"""The norms' arithmetic, with its gradient written out. Only reverse mode is defined."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.layers.ops.gpu import Vectors, in_row_order, kept

Scale = Float[Array, " width"]
Saved = tuple[Vectors, Float[Array, "*tokens 1"], Scale]

# A GPU's kernel takes two sums in one pass, but only if XLA fuses neither with what follows.
_together = jax.lax.optimization_barrier


@partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def normalise(x: Vectors, scale: Scale, epsilon: float, centre: bool, dtype: str) -> Vectors:
    """scale (x - mean) / sqrt(variance + epsilon), or without `centre` the same with a mean of 0.

    The gradient reads the normed x, which is kept in `dtype`.
    """
    return _normed(x, epsilon, centre)[0] * scale


def _normed(x: Vectors, epsilon: float, centre: bool) -> tuple[Vectors, Float[Array, "*tokens 1"]]:
    def in_two_passes() -> tuple[Array, Array]:
        centred = x - _mean(x) if centre else x
        return centred, _mean(centred * centred)

    def in_one_pass() -> tuple[Array, Array]:
        total, squares = _together((_sum(x) if centre else 0.0, _sum(x * x)))
        mean = total / x.shape[-1]
        return x - mean, jnp.maximum(squares / x.shape[-1] - mean * mean, 0)

    centred, variance = jax.lax.platform_dependent(cpu=in_two_passes, default=in_one_pass)
    deviation = jnp.sqrt(variance + epsilon)
    return centred / deviation, deviation


def _forward(
    x: Vectors, scale: Scale, epsilon: float, centre: bool, dtype: str
) -> tuple[Vectors, Saved]:
    y, deviation = _normed(in_row_order(x), epsilon, centre)
    return y * scale, (kept(y, dtype), deviation, scale)


def _backward(
    epsilon: float, centre: bool, dtype: str, saved: Saved, dy: Vectors
) -> tuple[Vectors, Scale]:
    # XLA never duplicates a division. Without this last one, each layer would recompute the
    # norms' gradients of all the layers above it.
    y, deviation, scale = saved
    dy = in_row_order(dy)
    d_scale, dy = jnp.sum(dy * y, axis=range(dy.ndim - 1)), dy * scale
    sums = _sum(dy) if centre else 0.0, _sum(dy * y)
    sums = jax.lax.platform_dependent(cpu=lambda: sums, default=lambda: _together(sums))
    mean, along_y = (x / len(scale) for x in sums)
    return ((dy - mean - y * along_y) / deviation).astype(deviation.dtype), d_scale


normalise.defvjp(_forward, _backward)


def _sum(x: Vectors) -> Float[Array, "*tokens 1"]:
    return x.sum(axis=-1, keepdims=True)


def _mean(x: Vectors) -> Float[Array, "*tokens 1"]:
    return x.mean(axis=-1, keepdims=True)
