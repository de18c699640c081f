"""Multi-head attention against the paper's equations, written with NumPy."""

import jax
import numpy as np
import pytest

from locant.config.schema import ModelConfig
from locant.layers.attention import Context, CrossAttention, SelfAttention
from locant.layers.stack import Stack
from locant.positions.base import Positions
from locant.positions.combined import Combined
from tests.support.models import randomised

CONFIG = ModelConfig(d_model=6, heads=2, d_k=4, d_v=5, dtype="float32")
X, SOURCE = np.random.default_rng(0).normal(size=(2, 1, 5, 6)).astype(np.float32)
PACKED = Positions(np.array([[0, 1, 2, 0, 1]]), np.array([[1, 1, 1, 2, 2]]))
SAME_SENTENCE = PACKED.segment == PACKED.segment.T


def context(causal):
    scheme = Combined(Stack(CONFIG, "none", 1, causal).shape(), "none", parent=None).bind({})
    return Context.of(scheme, PACKED, PACKED)


def with_random_weights(module, method):
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), method=method))
    weights = randomised(shapes["params"])
    return module.apply({"params": weights}, method=method), weights


def linear(weights, x):
    return x @ weights["kernel"] + weights["bias"]


def multi_head(queries, keys, values, visible):
    heads = []
    for q, k, v in zip(*(np.split(x, 2, axis=-1) for x in (queries, keys, values)), strict=True):
        exps = np.exp(q @ k.T / np.sqrt(4)) * visible
        heads.append(exps / exps.sum(axis=1, keepdims=True) @ v)
    return np.concatenate(heads, axis=-1)


@pytest.mark.parametrize("causal", [False, True])
def test_self_attention_within_each_packed_sentence(causal):
    found, weights = with_random_weights(
        SelfAttention(CONFIG), lambda module: module(X, context(causal), None)[0]
    )
    projected = np.split(linear(weights["query_key_value"], X[0]), [8, 16], axis=-1)
    visible = np.tril(SAME_SENTENCE) if causal else SAME_SENTENCE
    expected = linear(weights["output"], multi_head(*projected, visible))
    np.testing.assert_allclose(found[0], expected, atol=1e-5)


def test_cross_attention_takes_its_keys_and_values_from_the_source():
    found, weights = with_random_weights(
        CrossAttention(CONFIG),
        lambda module: module(X, module.keys_and_values(SOURCE), context(False))[0],
    )
    keys, values = np.split(linear(weights["key_value"], SOURCE[0]), [8], axis=-1)
    heads = multi_head(linear(weights["query"], X[0]), keys, values, SAME_SENTENCE)
    np.testing.assert_allclose(found[0], linear(weights["output"], heads), atol=1e-5)
