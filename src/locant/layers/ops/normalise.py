"""The norms' arithmetic, with its gradient written out. Only reverse mode is defined."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from locant.layers.ops import gpu
from locant.layers.ops.gpu import PerToken, Vectors
from locant.layers.ops.linear import saved_in

Scale = Float[Array, " width"]
Saved = tuple[Vectors, PerToken, Scale]

# These two return their argument unchanged, and only guide an accelerator's compiler.
_in_one_kernel = gpu.on_accelerator(gpu.in_one_kernel)(lambda sums: sums)


def _in_layout(x: Vectors) -> Vectors:
    return gpu.on_cuda(gpu.stored_by_position)(lambda x: x)(x) if x.ndim == 3 else x


@partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def normalise(x: Vectors, scale: Scale, epsilon: float, centre: bool, dtype: str) -> Vectors:
    """scale (x - mean) / sqrt(variance + epsilon), or without `centre` the same with a mean of 0.

    The gradient reads the normed x, which is saved in `dtype`.
    """
    return _normed(x, epsilon, centre)[0] * scale


@gpu.on_accelerator(gpu.centred_and_variance)
def _centred_and_variance(x: Vectors, centre: bool) -> tuple[Vectors, PerToken]:
    centred = x - x.mean(axis=-1, keepdims=True) if centre else x
    return centred, (centred * centred).mean(axis=-1, keepdims=True)


def _normed(x: Vectors, epsilon: float, centre: bool) -> tuple[Vectors, PerToken]:
    centred, variance = _centred_and_variance(x, centre)
    deviation = jnp.sqrt(variance + epsilon)
    return centred / deviation, deviation


def _forward(
    x: Vectors, scale: Scale, epsilon: float, centre: bool, dtype: str
) -> tuple[Vectors, Saved]:
    y, deviation = _normed(_in_layout(x), epsilon, centre)
    return y * scale, (saved_in(y, dtype), deviation, scale)


def _backward(
    epsilon: float, centre: bool, dtype: str, saved: Saved, dy: Vectors
) -> tuple[Vectors, Scale]:
    # XLA never duplicates a division. Without this last one, each layer would recompute the
    # norms' gradients of all the layers above it.
    y, deviation, scale = saved
    dy = _in_layout(dy)
    d_scale, dy = jnp.sum(dy * y, axis=range(dy.ndim - 1)), dy * scale
    sums = dy.sum(axis=-1, keepdims=True) if centre else 0.0, (dy * y).sum(axis=-1, keepdims=True)
    mean, along_y = (x / len(scale) for x in _in_one_kernel(sums))
    return ((dy - mean - y * along_y) / deviation).astype(deviation.dtype), d_scale


normalise.defvjp(_forward, _backward)
