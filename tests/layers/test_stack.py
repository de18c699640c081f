"""The order of a block's sublayers and norms, and the stack's cache."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from locant.config.schema import ModelConfig
from locant.layers.ops import reference
from locant.layers.stack import Stack
from locant.positions.base import Positions
from tests.support.models import randomised

CONFIG = ModelConfig(d_model=6, d_ff=7, heads=2, dtype="float32")
X = np.random.default_rng(0).normal(size=(1, 4, 6)).astype(np.float32)
POSITIONS = Positions.unpacked(np.ones((1, 4), bool))


def random_stack(scheme, layers, **settings):
    stack = Stack(replace(CONFIG, **settings), scheme, layers, causal=True)
    weights = randomised(jax.eval_shape(stack.init, jax.random.key(0), X, POSITIONS)["params"])
    return stack, weights


def linear(weights, x):
    return x @ weights["kernel"] + weights["bias"]


def norm(weights, x):
    return reference.normalise(x, weights["scale"], 1e-6, centre=True) + weights["bias"]


@pytest.mark.parametrize("placement", ["pre", "post"])
def test_a_block_on_the_first_token(placement):
    """That token attends only to itself, so attention returns its value."""
    stack, weights = random_stack("none", 1, norm_placement=placement)
    block = weights["block_0"]
    attention, network = block["self_attention"], block["feed_forward"]

    def attend(x):
        return linear(attention["output"], linear(attention["query_key_value"], x)[12:])

    def feed_forward(x):
        return linear(network["output"], np.maximum(linear(network["hidden"], x), 0))

    x = X[0, 0]
    for name, sublayer in [("self", attend), ("feed_forward", feed_forward)]:
        scale = block[f"{name}_residual"]["norm"]
        x = x + sublayer(norm(scale, x)) if placement == "pre" else norm(scale, x + sublayer(x))
    expected = norm(weights["norm"], x) if placement == "pre" else x
    found = jax.jit(stack.apply)({"params": weights}, X, POSITIONS).output
    np.testing.assert_allclose(found[0, 0], expected, atol=1e-5)


def test_one_token_at_a_time_equals_the_full_pass():
    stack, weights = random_stack("sinusoidal+shaw", 2)
    apply = jax.jit(stack.apply)
    full = apply({"params": weights}, X, POSITIONS)
    cache = jax.tree.map(jnp.zeros_like, full.cache)
    for i in range(4):
        token = jax.tree.map(lambda x, i=i: x[:, i : i + 1], (X, POSITIONS))
        output, cache, *_ = apply({"params": weights}, *token, None, cache, i)
        np.testing.assert_allclose(output[:, 0], full.output[:, i], atol=1e-5)
