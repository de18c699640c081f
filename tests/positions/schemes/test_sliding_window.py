"""The sliding window, and published layouts of layers, against their formulas."""

import math

import pytest

from tests.support.logit_loops import assert_equals_loop, scaled_product
from tests.support.naive_schemes import rotary


def turned_product(p, options):
    return scaled_product(rotary(options, p.q, p.i), rotary(options, p.k, p.j))


@pytest.mark.parametrize("causal", [True, False], ids=["decoder", "encoder"])
def test_the_window_equals_the_loop(causal):
    def logit(p):
        return scaled_product(p.q, p.k) if p.i - 3 < p.j < p.i + 3 else -math.inf

    assert_equals_loop("sliding_window(size=3)", logit, causal, layers=1)


def test_smollm3s_layout_equals_the_loop():
    def logit(p):
        return scaled_product(p.q, p.k) if p.layer == 3 else turned_product(p, {"layout": "split"})

    assert_equals_loop("[3*rotary(layout=split), none]", logit, layers=5)


def test_rnopes_layout_equals_the_loop():
    def logit(p):
        if p.layer == 3:
            return scaled_product(p.q, p.k)
        return turned_product(p, {}) if p.i - 4 < p.j else -math.inf

    assert_equals_loop("[3*(rotary+sliding_window(size=4)), none]", logit, layers=5)
