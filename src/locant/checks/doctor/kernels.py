"""Each tuned operation, and its gradient, against the plain formula."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from locant.checks.doctor.verdicts import ALLOWED, relative_error, within
from locant.layers.ops.attention import dot_products, softmax, weighted_sum
from locant.layers.ops.cross_entropy import summed_cross_entropy
from locant.layers.ops.linear import project
from locant.layers.ops.normalise import normalise
from locant.layers.target import Target

_TOKENS, _VOCAB, _WIDTH, _LENGTH = 600, 1000, 64, 32
_TARGETS = np.arange(_TOKENS) * 7 % _VOCAB
_MASK = np.tril(np.ones((2, _LENGTH, _LENGTH), bool))


def _attention(queries: Array, keys: Array, values: Array) -> Array:
    weights = softmax(dot_products(queries, keys), _MASK, values.dtype)
    return weighted_sum(weights.astype(values.dtype), values)


def _plain_attention(queries: Array, keys: Array, values: Array) -> Array:
    return jax.nn.softmax(queries @ keys.mT, where=_MASK[:, None]) @ values


def _loss(hidden: Array, table: Array, smoothing: float = 0.1) -> Array:
    inputs = hidden.astype(jnp.float32), table.astype(jnp.float32), jnp.asarray(_TARGETS)
    return summed_cross_entropy(*inputs, jnp.ones(_TOKENS), smoothing, hidden.dtype.name)


def _plain_loss(hidden: Array, table: Array, smoothing: float = 0.1) -> Array:
    labels = optax.smooth_labels(jax.nn.one_hot(_TARGETS, _VOCAB), smoothing)
    return optax.softmax_cross_entropy(hidden @ table.T, labels).sum()


# The tuned operation, the formula, and the shapes of their inputs.
KERNELS: dict[str, tuple[Callable[..., Array], Callable[..., Array], list[tuple[int, ...]]]] = {
    "linear": (project, jnp.matmul, [(_TOKENS, _WIDTH), (_WIDTH, 2 * _WIDTH)]),
    "norm": (
        lambda x, scale: normalise(
            *(a.astype(jnp.float32) for a in (x, scale)), 1e-6, True, x.dtype.name
        ),
        lambda x, scale: scale * jax.nn.standardize(x, epsilon=1e-6),
        [(2, _LENGTH, _WIDTH), (_WIDTH,)],
    ),
    "attention": (_attention, _plain_attention, [(2, 4, _LENGTH, _WIDTH)] * 3),
    "loss": (_loss, _plain_loss, [(_TOKENS, _WIDTH), (_VOCAB, _WIDTH)]),
}


def kernels(dtype: str) -> str:
    random, errors = np.random.default_rng(0), {}

    def error(tuned: Callable[..., Array], plain: Callable[..., Array], *given: Any) -> float:
        inputs = [jnp.asarray(x, dtype) for x in given]
        upstream = random.normal(size=jax.eval_shape(plain, *inputs).shape)
        found = _value_and_gradients(tuned, Target(dtype), inputs, upstream)
        exact = [x.astype(jnp.float32) for x in inputs]
        expected = _value_and_gradients(plain, Target("float32"), exact, upstream)
        return np.max(list(map(relative_error, found, expected)))

    for name, (tuned, plain, shapes) in KERNELS.items():
        errors[name] = error(tuned, plain, *(random.normal(0, 0.5, shape) for shape in shapes))
    if dtype == "bfloat16":  # near a loss of 0, rounding could swamp p - q
        table = random.choice([-0.5, 0.5], (_VOCAB, _WIDTH))
        tuned, plain = (partial(loss, smoothing=0.0) for loss in (_loss, _plain_loss))
        errors["loss near 0"] = error(tuned, plain, table[_TARGETS], table)
    return within(ALLOWED[dtype], errors)


@partial(jax.jit, static_argnums=(0, 1))
def _value_and_gradients(
    function: Callable[..., Array], target: Target, inputs: list[Array], upstream: Any
) -> tuple[Array, ...]:
    with target.precision():
        value, backward = jax.vjp(function, *inputs)
        return value, *backward(upstream.astype(value.dtype))
