"""Each hand-written gradient against autodiff of the plain formula."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from locant.layers.ops.attention import dot_products, softmax, weighted_sum
from locant.layers.ops.linear import project
from locant.layers.ops.normalise import normalise

MASK = np.tril(np.ones((2, 4, 5), bool))
CASES = {
    "project": (project, jnp.matmul, [(6, 4), (4, 3)]),
    "layer norm": (
        lambda x: normalise(x, 0.01, True),
        lambda x: (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 0.01),
        [(2, 3, 7)],
    ),
    "rms norm": (
        lambda x: normalise(x, 0.01, False),
        lambda x: x / jnp.sqrt((x**2).mean(-1, keepdims=True) + 0.01),
        [(2, 3, 7)],
    ),
    "dot products": (dot_products, lambda q, k: q @ k.mT, [(2, 3, 4, 6), (2, 3, 5, 6)]),
    "softmax": (
        lambda x: softmax(x, MASK),
        lambda x: jax.nn.softmax(jnp.where(MASK[:, None], x, -jnp.inf)),
        [(2, 3, 4, 5)],
    ),
    "weighted sum": (weighted_sum, jnp.matmul, [(2, 3, 4, 5), (2, 3, 5, 6)]),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    kernel, formula, shapes = CASES[name]
    rng = np.random.default_rng(0)
    inputs = [rng.normal(1, 1, shape).astype(np.float32) for shape in shapes]
    upstream = rng.normal(size=jax.eval_shape(formula, *inputs).shape).astype(np.float32)

    def both(f):
        value, backward = jax.vjp(f, *inputs)
        return value, *backward(upstream)

    for ours, expected in zip(*jax.jit(lambda: (both(kernel), both(formula)))(), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)
