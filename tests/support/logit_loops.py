"""A stack of attention alone, against a float64 loop that is given the formula of one logit."""

import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.testing import assert_allclose

from locant.checks.conformance.probe import pack_batch, random_sentence
from locant.config.schema import ModelConfig
from locant.layers.attention import Context
from locant.layers.stack import Stack
from locant.positions.base import StackShape
from locant.positions.combined import Combined
from tests.support import naive
from tests.support.models import randomised

HEADS, WIDTH = 2, 8
LENGTHS = 5, 13, 8  # of the sentences that share one row
CONFIG = ModelConfig(
    d_model=HEADS * WIDTH, heads=HEADS, feed_forward=False, norm_placement="post", dtype="float32"
)


class Pair(NamedTuple):
    """A query at i and a key at j, both unscaled, in a sentence of `length` tokens."""

    q: np.ndarray
    k: np.ndarray
    i: int
    j: int
    length: int
    layer: int
    head: int
    weights: Any  # the scheme's


def scaled_product(q, k):
    return q @ k / math.sqrt(len(q))


def unbound(scheme, d_k=WIDTH, causal=True, heads=HEADS, **shape):
    """The scheme alone, for one layer."""
    return Combined(StackShape(1, heads, heads * d_k, d_k, d_k, causal, **shape), scheme)


def logits_of(scheme, queries, keys, positions, weights=None, causal=True):
    """What attention would hand to its softmax, for unscaled [batch, heads, length, d_k] inputs."""

    def run(bound):
        _, relation, history, _ = Context.of(bound, positions, positions).in_layer(0)
        q, k = (bound.rotate(x, positions, 0) for x in (queries * keys.shape[3] ** -0.5, keys))
        return bound.score(q @ k.mT, q, k, bound.relate_layer(relation, None, history, 0), 0)

    module = unbound(scheme, keys.shape[3], causal, keys.shape[1])
    return np.asarray(jax.jit(lambda: module.apply({"params": weights or {}}, method=run))())


@functools.cache
def random_stack(scheme, causal=True, layers=2):
    stack = Stack(CONFIG, scheme, layers, causal)
    shapes = jax.eval_shape(stack.init, jax.random.key(0), *packed_row()[1])
    return stack, randomised(shapes["params"])


def packed_row():
    sentences = [random_sentence(n, CONFIG.d_model, False, seed=n) for n in LENGTHS]
    return sentences, pack_batch([sentences], sum(LENGTHS) + 2)


def output_of(scheme, causal=True, layers=2):
    stack, params = random_stack(scheme, causal, layers)
    output = jax.jit(stack.apply)({"params": params}, *packed_row()[1]).output
    return np.asarray(output)[0, : sum(LENGTHS)]


def assert_equals_loop(scheme, logit, causal=True, layers=2):
    """`logit` takes a Pair, and gives -inf for a key that the scheme hides."""
    params = jax.tree.map(np.float64, random_stack(scheme, causal, layers)[1])
    expected = [
        _loop(params, np.float64(s.embedded), logit, causal, layers) for s in packed_row()[0]
    ]
    assert_allclose(output_of(scheme, causal, layers), np.concatenate(expected), 0, atol=1e-4)


def _loop(params, x, logit, causal, layers):
    n, weights = len(x), params.get("positions")
    for layer in range(layers):
        p = params[f"block_{layer}"]
        projected = naive.linear(p["self_attention"]["query_key_value"], x)
        q, k, v = projected.reshape(n, 3, HEADS, WIDTH).transpose(1, 2, 0, 3)
        mixed = np.zeros((n, HEADS, WIDTH))
        for h, i in np.ndindex(HEADS, n):
            seen = range(i + 1 if causal else n)
            odds = np.exp([logit(Pair(q[h, i], k[h, j], i, j, n, layer, h, weights)) for j in seen])
            mixed[i, h] = odds / odds.sum() @ v[h, seen]
        update = naive.linear(p["self_attention"]["output"], mixed.reshape(n, -1))
        x = naive.norm(CONFIG, p["self_residual"]["norm"], x + update)
    return x
