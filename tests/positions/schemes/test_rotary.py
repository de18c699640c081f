"""Rotary's options, and ReRoPE, xPos, PoPE and axial rotary, against their formulas."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from locant.checks.conformance.probe import pack_batch
from locant.decoding.stepper import pad_cache
from locant.errors import InputError
from locant.models.vision import grid_positions
from locant.positions.base import Positions
from locant.positions.changes import changed_scheme
from locant.positions.parser import parse
from locant.positions.schemes.rotary import Rotary
from tests.support.logit_loops import (
    LENGTHS,
    assert_equals_loop,
    logits_of,
    output_of,
    packed_row,
    random_stack,
    scaled_product,
    unbound,
)
from tests.support.naive_schemes import rotary

# The row's sentences are shorter than 8 tokens, longer, and just as long.
DYNAMIC = {"scaling": "dynamic", "factor": 3, "trained_length": 8, "base": 100}
LONGROPE = {"scaling": "longrope", "factor": 4, "trained_length": 8, "long_factors": [2, 3, 5, 7]}
# Over 30 tokens the four pairs turn 4.8, 2.3, 1.1 and 0.5 times.
RAMPED = {"base": 20, "factor": 4, "trained_length": 30}
ROTARY = [
    {"fraction": 0.5, "layout": "split"},
    {"fraction": 0.5, "layout": "split", "proportional": True, "factor": 2},
    {"scaling": "ntk", "factor": 4, "fraction": 0.75, "base": 100},
    RAMPED | {"scaling": "yarn", "fast_turns": 2},
    RAMPED | {"scaling": "yarn", "fast_turns": 3, "ramp": "unrounded", "attention_factor": 1.3},
    RAMPED | {"scaling": "llama3"},
    DYNAMIC | {"fraction": 0.75, "layout": "split"},
    LONGROPE | {"short_factors": [1.5, 1, 2, 3]},
]


def spelt(options, name="rotary"):
    return f"{name}({', '.join(f'{key}={value}' for key, value in options.items())})"


def rotary_logit(options):
    return lambda p: scaled_product(
        rotary(options, p.q, p.i, p.length), rotary(options, p.k, p.j, p.length)
    )


def random_heads(length):
    return np.random.default_rng(0).normal(size=(2, 1, 1, length, 8)).astype(np.float32)


@pytest.mark.parametrize("options", ROTARY, ids=spelt)
def test_rotary_equals_the_loop(options):
    assert_equals_loop(spelt(options), rotary_logit(options), layers=1)


@pytest.mark.parametrize(
    ("d_k", "trained_length", "pair", "ramp", "share"),
    [
        (64, 2048, 15, "pairs", 0.596),
        (64, 2048, 15, "turns", 0.331),
        (32, 24, 0, "pairs", 1),
        (32, 24, 0, "turns", 0.318),
    ],
)
def test_yarns_two_ramps_are_far_apart(d_k, trained_length, pair, ramp, share):
    shape = unbound("none", d_k).stack
    yarn = Rotary(shape, scaling="yarn", factor=4, trained_length=trained_length, ramp=ramp)
    found = yarn.frequencies()[pair] / Rotary(shape).frequencies()[pair]
    assert found == pytest.approx(share, abs=5e-4)


@pytest.mark.parametrize("options", [DYNAMIC, LONGROPE], ids=spelt)
def test_a_cached_step_takes_the_length_so_far(options):
    """With one layer, a step is then the last token of a full pass over the text so far."""
    (stack, params), sentence = random_stack(spelt(options), layers=1), packed_row()[0][1]
    n, variables = len(sentence.embedded), {"params": params}
    prefixes = pack_batch([[sentence.cut(t + 1)] for t in range(n)], n)
    expected = jax.jit(stack.apply)(variables, *prefixes).output[np.arange(n), np.arange(n)]

    @jax.jit
    def stepwise(inputs):
        def step(cache, t):
            token = jax.tree.map(lambda x: x[:, t, None], inputs)
            output, cache, *_ = stack.apply(variables, *token, cache=cache, cache_index=t)
            return cache, output[0, 0]

        shaped = stack.apply(variables, *inputs).cache
        empty = pad_cache(jax.tree.map(jnp.zeros_like, shaped), n + 3)
        return jax.lax.scan(step, empty, jnp.arange(n))[1]

    assert_allclose(stepwise(pack_batch([[sentence]], n)), expected, 0, atol=1e-4)


@pytest.mark.parametrize(
    "stretched", ["rerope(window=4)", "rotary(scaling=dynamic, factor=3, trained_length=5)"]
)
def test_a_short_sentence_is_untouched_even_for_a_term_that_reads_the_queries(stretched):
    found, plain = (output_of(f"shaw+{term}", layers=1) for term in (stretched, "rotary"))
    short = LENGTHS[0]
    assert_allclose(found[:short], plain[:short], 0, atol=1e-5)
    assert np.abs(found[short:] - plain[short:]).max() > 0.01


@pytest.mark.parametrize(
    ("scheme", "unfusable"),
    [(spelt(ROTARY[3]), []), (spelt(DYNAMIC), ["rotary"]), ("rerope", ["rerope"])],
)
def test_only_fixed_turns_fit_a_fused_kernel(scheme, unfusable):
    assert unbound(scheme).unfusable() == unfusable


@pytest.mark.parametrize("causal", [True, False], ids=["decoder", "encoder"])
def test_rerope_equals_the_loop(causal):
    options = RAMPED | {"scaling": "yarn", "fraction": 0.75}

    def logit(p):
        offset = max(-3, min(3, p.i - p.j))
        return scaled_product(rotary(options, p.q, offset), rotary(options, p.k, 0))

    assert_equals_loop(spelt(options | {"window": 3}, "rerope"), logit, causal, layers=1)


def xpos_logit(q, k, distance, scale_base):
    total = 0
    for m in range(4):
        ours, theirs = complex(*q[2 * m : 2 * m + 2]), complex(*k[2 * m : 2 * m + 2])
        turned = ours * theirs.conjugate() * np.exp(1j * distance * 10000 ** (-m / 4))
        total += turned.real * ((m / 4 + 0.4) / 1.4) ** (distance / scale_base)
    return total / math.sqrt(8)


def test_xpos_equals_the_loop():
    assert_equals_loop("xpos(scale_base=4)", lambda p: xpos_logit(p.q, p.k, p.i - p.j, 4), layers=1)


def test_xpos_holds_up_to_its_limit():
    limit = unbound("xpos(scale_base=4)").length_limit()
    index, (q, k) = np.array([0, 1, limit - 2, limit - 1]), random_heads(4)
    positions = Positions(index[None], np.ones((1, 4), int))
    found = logits_of("xpos(scale_base=4)", q, k, positions)[0, 0]
    assert limit == 256 and np.isfinite(found).all()
    for i, j in zip(*np.tril_indices(4), strict=True):
        expected = xpos_logit(q[0, 0, i], k[0, 0, j], index[i] - index[j], 4)
        assert found[i, j] == pytest.approx(expected, abs=1e-4)


def test_pope_equals_the_loop():
    def logit(p):
        total = 0
        for c, phase in enumerate(p.weights["pope"]["phase"][p.layer, p.head]):
            size = math.log1p(math.exp(p.q[c])) * math.log1p(math.exp(p.k[c]))
            delta = min(0, max(-2 * math.pi, phase))
            total += size * math.cos((p.j - p.i) * 100 ** (-c / 8) + delta)
        return total / math.sqrt(8)

    assert_equals_loop("pope(base=100)", logit, causal=False)


def test_popes_phase_is_clipped_to_one_turn():
    (q, k), positions = random_heads(5), Positions.unpacked(np.ones((1, 5), bool))
    below, at_bound = (
        logits_of("pope", q, k, positions, {"pope": {"phase": np.full((1, 1, 8), phase)}})
        for phase in (-9.0, -2 * math.pi)
    )
    assert_array_equal(below, at_bound)


def axial(x, column, row):
    """Each half of the features is a rotary of its own."""
    return np.r_[rotary({"base": 100}, x[:4], column), rotary({"base": 100}, x[4:], row)]


def test_axial_equals_the_loop_over_an_image():
    cells = [(0, 0)] + [(column, row) for row in range(2) for column in range(3)]
    q, k = random_heads(len(cells))
    found = logits_of("axial", q, k, grid_positions(1, 2, 3), causal=False)[0, 0]
    q, k = ([axial(x, *at) for x, at in zip(y[0, 0], cells, strict=True)] for y in (q, k))
    assert_allclose(found, [[scaled_product(a, b) for b in k] for a in q], 0, atol=1e-4)


def test_axial_reads_text_as_one_row():
    assert_equals_loop(
        "axial", lambda p: scaled_product(axial(p.q, p.i, 0), axial(p.k, p.j, 0)), layers=1
    )


@pytest.mark.parametrize(
    ("scheme", "shape", "message"),
    [
        ("rotary(fraction=0.4)", {}, "is 3, and pairs need an even number"),
        ("rotary(fraction=0.1)", {}, "rotates no pair"),
        ("rotary(fraction=0.2, proportional=True)", {}, "rotates no pair"),
        ("rotary(proportional=True)", {}, "no effect without a fraction"),
        ("rotary(ramp=turns)", {}, "no effect without scaling=yarn"),
        ("rotary(scaling=ntk, trained_length=8)", {}, "trained_length has no effect"),
        ("rotary(scaling=llama3, trained_length=8, fast_turns=4)", {}, "fast_turns has no effect"),
        ("rotary(scaling=llama3, trained_length=8, low_freq_factor=4)", {}, "below high_freq"),
        ("rotary(scaling=yarn, trained_length=8, slow_turns=40)", {}, "below fast_turns"),
        ("rotary(scaling=yarn, trained_length=8, base=1)", {}, "base above 1"),
        ("rotary(scaling=dynamic)", {}, "needs trained_length"),
        ("rotary(long_factors=[1, 2, 3, 4])", {}, "no effect without scaling=longrope"),
        (spelt(LONGROPE | {"long_factors": [1, 2]}), {}, "4 long_factors"),
        (spelt(LONGROPE | {"short_factors": [1, 2]}), {}, "4 short_factors"),
        (spelt(LONGROPE | {"long_factors": 2}), {}, "must be a list"),
        (spelt(LONGROPE | {"long_factors": [1, 2, 3, 0]}), {}, "must be above 0"),
        (spelt(LONGROPE | {"attention_factor": 2}), {}, "factor has no effect"),
        (spelt(LONGROPE | {"trained_length": 1}), {}, "trained_length above 1"),
        (spelt(DYNAMIC), {"cross": True, "causal": False}, "one sentence's length"),
        (spelt(DYNAMIC) + "+pope", {}, "each replace the logits"),
        (spelt(DYNAMIC, "rerope"), {}, "fixed frequencies"),
        ("xpos", {"causal": False}, "model.decoder_positions"),
        ("xpos", {"d_k": 7}, "even width"),
        ("axial", {"d_k": 6}, "multiple of 4"),
    ],
)
def test_what_has_no_meaning_is_refused(scheme, shape, message):
    with pytest.raises(InputError, match=message):
        unbound(scheme, **shape).length_limit()


def test_rerope_serves_cross_attention():
    assert unbound("rerope", cross=True, causal=False).using("score", "relate_layer") == ["rerope"]


@pytest.mark.parametrize(
    "asked", ["rotary(base=500000)", spelt(LONGROPE), "rerope(window=8)+log_n(trained_length=24)"]
)
def test_a_trained_rotary_may_be_stretched(asked):
    assert changed_scheme("rotary", asked) == asked
    assert parse(changed_scheme("rotary(fraction=0.5)", asked))[0].options["fraction"] == 0.5
