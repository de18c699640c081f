"""The searches, on a made-up model whose probabilities depend on the whole prefix."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from locant.decoding.beam import beam_search
from locant.decoding.greedy import greedy_search
from locant.decoding.search import Problem

VOCAB, EOS, SLOTS = 5, 4, 4
LIMITS = np.array([4, 4, 3, 1] * 10)


def random_table(eos_bias=0.0):
    """log P(token | sentence, prefix), with a prefix written as a number in base 6."""
    logits = np.random.default_rng(0).normal(size=(len(LIMITS), 6**SLOTS, VOCAB)) * 1.5
    logits[..., EOS] += eos_bias
    return np.asarray(jax.nn.log_softmax(logits))


def problem(table, beam, limits=LIMITS):
    def step(prefix, last, t):
        prefix = prefix * 6 + last.ravel() + 1
        return jnp.asarray(table)[np.arange(len(table))[:, None], prefix.reshape(-1, beam)], prefix

    start = jnp.zeros(len(table) * beam, jnp.int32)
    return Problem(step, start, jnp.asarray(limits), SLOTS, bos=-1, eos=EOS)


def log_probability(table, tokens):
    prefixes = itertools.accumulate(tokens, lambda code, token: code * 6 + token + 1, initial=0)
    return sum(table[prefix, token] for prefix, token in zip(prefixes, tokens, strict=False))


def exhaustive(table, limit, alpha):
    outputs = [
        tokens
        for length in range(1, limit + 1)
        for tokens in itertools.product(range(VOCAB), repeat=length)
        if EOS not in tokens[:-1] and (tokens[-1] == EOS or length == limit)
    ]
    return max(outputs, key=lambda y: log_probability(table, y) / ((5 + len(y)) / 6) ** alpha)


def assert_found(found, i, table, expected):
    assert found.tokens[i].tolist() == [*expected] + [0] * (SLOTS - len(expected))
    assert found.cut[i] == (expected[-1] != EOS)
    assert found.log_probability[i] == pytest.approx(log_probability(table, expected), abs=1e-5)


@pytest.mark.parametrize("alpha", [0, 0.6, 2])
def test_a_full_width_beam_equals_exhaustive_search(alpha):
    table, beam = random_table(), VOCAB**SLOTS
    found = jax.device_get(beam_search(problem(table, beam), beam, alpha))
    best = [exhaustive(table[i], limit, alpha) for i, limit in enumerate(LIMITS)]
    for i, expected in enumerate(best):
        assert_found(found, i, table[i], expected)
    assert {len(tokens) for tokens in best} == {1, 2, 3, 4}


def test_greedy_takes_the_likeliest_token_each_time():
    table = random_table()
    found = jax.device_get(greedy_search(problem(table, 1)))
    for i, limit in enumerate(LIMITS):
        tokens = []
        while len(tokens) < limit and EOS not in tokens:
            tokens.append(max(range(VOCAB), key=lambda v: log_probability(table[i], [*tokens, v])))
        assert_found(found, i, table[i], tokens)


def test_a_model_that_never_ends_gives_a_whole_output_marked_as_cut():
    found = beam_search(problem(random_table(eos_bias=-100), 3), 3, 0.6)
    assert found.cut.all() and np.isfinite(found.log_probability).all()


def test_neighbours_in_the_batch_change_nothing():
    table = random_table()
    together = beam_search(problem(table, 2), 2, 2.0)
    search = jax.jit(lambda limits: beam_search(problem(table, 2, limits), 2, 2.0))
    for i in range(len(LIMITS)):
        alone = search(LIMITS * (np.arange(len(LIMITS)) == i))
        assert alone.tokens[i].tolist() == together.tokens[i].tolist()
