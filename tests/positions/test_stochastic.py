"""The draws of training. Evaluation draws nothing, and is compared with the papers' loops."""

import itertools
from collections import Counter

import jax
import numpy as np
import pytest
from scipy.stats import chisquare

from locant.positions.base import Positions, StackShape
from locant.positions.schemes.stochastic import Randomised, Shifted

ROWS = 6000
# Every row packs sentences of 3 and 2 tokens, and one slot of padding.
PACKED = Positions(np.tile([0, 1, 2, 0, 1, 0], (ROWS, 1)), np.tile([1, 1, 1, 2, 2, 0], (ROWS, 1)))


def shape(causal=False):
    return StackShape(layers=2, heads=1, d_model=4, d_k=4, d_v=4, causal=causal)


def drawn(scheme, method="renumber"):
    def draw(key):
        return scheme.apply({}, PACKED, method=method, rngs={"dropout": key})

    return jax.device_get(jax.jit(draw)(jax.random.key(0)))


def assert_distributed(rows, outcomes):
    """`outcomes` are equally likely, and one may be listed several times."""
    seen, ways = Counter(map(tuple, rows.tolist())), Counter(outcomes)
    assert seen.keys() == ways.keys()
    expected = [len(rows) * ways[outcome] / ways.total() for outcome in seen]
    assert chisquare(list(seen.values()), expected).pvalue > 1e-4


def test_each_packed_sentence_gets_its_own_uniform_shift():
    outcomes = [(a, a + 1, a + 2, b, b + 1) for a in range(4) for b in range(4)]
    assert_distributed(drawn(Shifted(shape(), max_shift=3))[:, :5], outcomes)


@pytest.mark.parametrize(("causal", "sizes"), [(False, (3, 2)), (True, (4, 4))])
def test_each_packed_sentence_gets_its_own_uniform_subset(causal, sizes):
    subsets = (itertools.combinations(range(6), size) for size in sizes)
    outcomes = [first[:3] + second[:2] for first, second in itertools.product(*subsets)]
    assert_distributed(drawn(Randomised(shape(causal), span=6, max_length=4))[:, :5], outcomes)


def test_subsets_of_a_long_range_are_ordered_and_centred_on_the_positions_of_evaluation():
    scheme = Randomised(shape())
    draws, fixed = drawn(scheme)[:, :3], scheme.apply({}, PACKED, method="renumber")[0, :3]
    assert draws.min() >= 0 and draws.max() < 2048 and (np.diff(draws) > 0).all()
    assert fixed.tolist() == [511, 1023, 1535]
    assert (abs(draws.mean(0) - fixed) < 4 * draws.std(0) / ROWS**0.5).all()


def test_every_layer_sees_the_same_draw():
    def both(scheme, positions):
        blank = np.zeros((ROWS, 6, 4), np.float32)
        return scheme.embed(blank, positions), scheme.embed_layer(blank, positions, 1)

    first, second = drawn(Shifted(shape(), every_layer=True), both)
    np.testing.assert_array_equal(first, second)
    assert first[:, 0].std(axis=0).min() > 0.1
