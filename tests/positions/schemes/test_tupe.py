"""TUPE's logits, beside a float64 loop over the formula."""

import numpy as np
import pytest

from locant.positions.base import StackShape
from locant.positions.combined import Combined
from tests.support.scores import HEADS, WIDTH, scores

PACKED = [*range(5), *range(3)]


def position_term(w, h, i, j):
    def product(p, r):
        p, r = (
            (x - x.mean()) / np.sqrt(x.var() + 1e-5) * w["norm"]["scale"] + w["norm"]["bias"]
            for x in (p, r)
        )
        return (p @ w["query_kernel"][:, h]) @ (r @ w["key_kernel"][:, h])

    if "first_table" in w and 0 in (i, j):
        spare = w["first_table"][0 if i == 0 else 1]
        return product(spare, spare)
    return product(w["table"][i], w["table"][j])


@pytest.mark.parametrize(
    ("scheme", "query_index", "causal"),
    [
        ("tupe", PACKED, False),
        ("tupe(untie_first=False)", PACKED, False),
        ("tupe", [4], True),
        ("tupe+t5", PACKED, False),
        ("t5+tupe", PACKED, False),
    ],
)
def test_logits_follow_the_formula(scheme, query_index, causal):
    logits, q, k, weights = scores(scheme, query_index, PACKED, causal)
    assert ("first_table" in weights["tupe"]) == ("False" not in scheme)
    for h, a, b in np.ndindex(HEADS, len(query_index), len(PACKED)):
        i, j = query_index[a], PACKED[b]
        total = q[h, a] @ k[h, b] + position_term(weights["tupe"], h, i, j)
        # TUPE-R adds the bias after the scaling. Each of these short offsets has its own bucket.
        bias = weights["t5"]["table"][abs(j - i) + 16 * (j > i), h] if "t5" in scheme else 0
        assert logits[h, a, b] == pytest.approx(total / np.sqrt(2 * WIDTH) + bias, abs=1e-5)


def test_the_end_of_the_table_is_declared_and_never_repeated():
    scheme = "tupe(max_length=4)"
    assert Combined(StackShape(1, 1, 4, 4, 4, causal=True), scheme).length_limit() == 4
    logits = scores(scheme, [3, 4], range(1, 4)).logits
    assert np.isfinite(logits[:, 0]).all() and np.isnan(logits[:, 1]).all()
