"""Schemes against their papers' formulas, in the whole model. schemes/ tests the others."""

import pytest
from numpy.testing import assert_allclose

from tests.support import naive
from tests.support.models import logits_of, pack_batch, random_model, random_pairs
from tests.support.schemes import SUMMABLE

WITH_DEFAULTS = [{name: {}} for name in SUMMABLE]
WITH_OPTIONS = [
    {"shaw": {"clip": 4, "values": False}, "t5": {"buckets": 10, "max_distance": 12}},
    {
        "shaw": {"clip": 1, "keys": False, "share_heads": True},
        "rotary": {"layout": "split", "base": 100, "factor": 3},
        "fire": {"width": 5, "hidden_layers": 1, "c": 2, "threshold": 14},
    },
    {"sinusoidal": {"layout": "split", "base": 100}, "learned": {}, "shaw": {"clip": 4}},
    {
        "learned": {"concat_width": 4},
        "sinusoidal": {"every_layer": True},
        # Over 24 tokens the three pairs turn 3.8, 1.8 and 0.8 times: one for each part of the ramp.
        "rotary": {
            "base": 10,
            "factor": 4,
            "scaling": "yarn",
            "ramp": "turns",
            "trained_length": 24,
            "fast_turns": 3,
        },
        "transformer_xl": {"base": 100},
    },
    {
        "learned": {"every_layer": True},
        "randomised": {"span": 90, "max_length": 40, "concat_width": 6, "every_layer": True},
        "quadratic": {"content": False},
    },
]


def spelt(terms):
    options = ({f"{k}={v}" for k, v in given.items()} for given in terms.values())
    return "+".join(f"{n}({', '.join(sorted(o))})" for n, o in zip(terms, options, strict=True))


@pytest.mark.parametrize("terms", WITH_DEFAULTS + WITH_OPTIONS, ids=spelt)
def test_equals_the_papers_loops(terms):
    model, params = random_model(positions=spelt(terms), encoder_layers=1)
    [(source, target)] = pairs = random_pairs((21, 24))
    expected = naive.logits(model.config, params, source, target, terms, terms)
    assert_allclose(logits_of(model, params, pack_batch([pairs], 24))[0], expected, 0, atol=1e-4)
