"""Log-n and the scalable softmax against their formulas."""

import math

import pytest

from tests.support.logit_loops import assert_equals_loop, scaled_product


@pytest.mark.parametrize("causal", [True, False], ids=["decoder", "encoder"])
def test_log_n_equals_the_loop(causal):
    def logit(p):
        n = p.i + 1 if causal else p.length
        return scaled_product(p.q, p.k) * max(1, math.log(n) / math.log(6))

    assert_equals_loop("log_n(trained_length=6)", logit, causal, layers=1)


def test_the_scalable_softmax_counts_only_the_keys_in_a_window():
    def logit(p):
        if p.layer == 0 and p.j <= p.i - 4:
            return -math.inf
        n = min(p.i + 1, 4) if p.layer == 0 else p.i + 1
        slope = p.weights["scalable_softmax"]["slope"][p.layer, p.head]
        return scaled_product(p.q, p.k) * slope * math.log(n)

    assert_equals_loop("scalable_softmax+[sliding_window(size=4), none]", logit)
