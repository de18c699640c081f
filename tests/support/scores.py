"""A scheme's logits for random queries and keys, with random weights."""

from typing import Any, NamedTuple

import jax
import numpy as np

from locant.positions.base import Positions, StackShape
from locant.positions.combined import Combined
from tests.support.models import randomised

HEADS, WIDTH, LAYER = 2, 3, 1


class Scores(NamedTuple):
    """All in float64. The queries are as projected, without 1/sqrt(d_k)."""

    logits: Any
    queries: Any
    keys: Any
    weights: Any


def scores(scheme, query_index, key_index, causal=False, cross=False):
    """Of the last of two layers, in one row."""
    module = Combined(StackShape(2, HEADS, 5, WIDTH, WIDTH, causal, cross=cross), scheme)
    indices = [np.array([index], np.int32) for index in (query_index, key_index)]
    rng = np.random.default_rng(1)
    queries, keys = (rng.normal(size=(1, HEADS, i.size, WIDTH)).astype("f") for i in indices)

    def score(bound):
        relation = bound.relate(*(Positions(index, np.ones_like(index)) for index in indices))
        scaled = queries * WIDTH**-0.5
        return bound.score(scaled @ keys.mT, scaled, keys, relation, LAYER)

    weights = randomised(jax.eval_shape(lambda: module.init(jax.random.key(0), method=score)))
    logits = jax.jit(lambda w: module.apply(w, method=score))(weights)
    found = Scores(logits[0], queries[0], keys[0], weights["params"])
    return jax.tree.map(lambda x: np.asarray(x, np.float64), found)
