"""The searches, on a made-up model whose probabilities depend on the whole prefix."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

from locant.data.vocabulary import BOS, EOS
from locant.decoding.beam import BeamSearch
from locant.decoding.greedy import GreedySearch
from locant.decoding.stages import Stage, run_search
from locant.decoding.top_k import top_k

VOCAB, SLOTS = 5, 4
LIMITS = np.array([4, 4, 3, 1] * 10)


def random_table(eos_bias=0.0):
    """log P(token | sentence, prefix), with a prefix written as a number in base 6."""
    logits = np.random.default_rng(0).normal(size=(len(LIMITS), 6**SLOTS, VOCAB)) * 1.5
    logits[..., EOS] += eos_bias
    return np.asarray(jax.nn.log_softmax(logits))


class TableStepper(struct.PyTreeNode):
    """Its state is each sentence's number, and each beam's prefix."""

    table: np.ndarray

    def step(self, state, last, t):
        sentence, prefix = state
        prefix = prefix * 6 + jnp.where(t == 0, last - BOS, last + 1)
        return self.table[sentence[:, None], prefix], (sentence, prefix)

    def follow(self, state, parents):
        return state[0], jnp.take_along_axis(state[1], parents, 1)

    def widen(self, state, slots):
        return state


def run(search, table, limits=LIMITS, stages=((40, SLOTS),)):
    state = np.arange(len(table)), np.zeros((len(table), search.beam), np.int32)
    return run_search(search, TableStepper(table), state, limits, [Stage(*s) for s in stages])


def log_probability(table, tokens):
    prefixes = itertools.accumulate(tokens, lambda code, token: code * 6 + token + 1, initial=0)
    return sum(table[prefix, token] for prefix, token in zip(prefixes, tokens, strict=False))


def exhaustive(table, limit, penalty):
    outputs = [
        tokens
        for length in range(1, limit + 1)
        for tokens in itertools.product(range(VOCAB), repeat=length)
        if EOS not in tokens[:-1] and (tokens[-1] == EOS or length == limit)
    ]
    return max(outputs, key=lambda y: log_probability(table, y) / penalty(len(y)))


def assert_found(found, i, table, expected):
    assert found.tokens[i].tolist() == [*expected] + [0] * (SLOTS - len(expected))
    assert found.cut[i] == (expected[-1] != EOS)
    assert found.log_probability[i] == pytest.approx(log_probability(table, expected), abs=1e-5)


@pytest.mark.parametrize("alpha", [0, 0.6, 2])
@pytest.mark.parametrize("form", ["gnmt", "plain"])
def test_a_full_width_beam_equals_exhaustive_search(alpha, form):
    def penalty(length):
        return {"gnmt": (5 + length) / 6, "plain": length}[form] ** alpha

    table = random_table()
    found = run(BeamSearch.of(VOCAB**SLOTS, alpha, form), table)
    best = [exhaustive(table[i], limit, penalty) for i, limit in enumerate(LIMITS)]
    for i, expected in enumerate(best):
        assert_found(found, i, table[i], expected)
    assert {len(tokens) for tokens in best} >= {1, 3, 4}


def test_greedy_takes_the_likeliest_token_each_time():
    table = random_table()
    found = run(GreedySearch(), table)
    for i, limit in enumerate(LIMITS):
        tokens = []
        while len(tokens) < limit and EOS not in tokens:
            tokens.append(max(range(VOCAB), key=lambda v: log_probability(table[i], [*tokens, v])))
        assert_found(found, i, table[i], tokens)


def test_a_model_that_never_ends_gives_a_whole_output_marked_as_cut():
    found = run(BeamSearch.of(3, 0.6), random_table(eos_bias=-100))
    assert found.cut.all() and np.isfinite(found.log_probability).all()


def test_neighbours_in_the_batch_change_nothing():
    table = random_table()
    together = run(search := BeamSearch.of(2, 2.0), table)
    for i in range(len(LIMITS)):
        alone = run(search, table, LIMITS * (np.arange(len(LIMITS)) == i))
        assert alone.tokens[i].tolist() == together.tokens[i].tolist()


@pytest.mark.parametrize("search", [GreedySearch(), BeamSearch.of(2, 2.0)])
def test_dropping_finished_sentences_changes_nothing(search):
    table = random_table()
    staged = run(search, table, stages=[(40, 1), (40, 2), (12, 3), (7, SLOTS)])
    jax.tree.map(np.testing.assert_array_equal, staged, run(search, table))


@pytest.mark.parametrize("k", [1, 8])
def test_top_k_by_blocks_equals_the_plain_one_with_ties(k):
    x = np.random.default_rng(0).integers(0, 900, (20, 2500)).astype(np.float32)
    x[0], x[1, 5:], x[2, -1] = 7, -np.inf, 1000
    jax.tree.map(np.testing.assert_array_equal, list(top_k(x, k)), list(jax.lax.top_k(x, k)))
