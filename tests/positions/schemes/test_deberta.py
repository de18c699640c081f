"""DeBERTa's logits, beside a float64 loop over the formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.scores import HEADS, LAYER, WIDTH, scores

PACKED = [*range(9), *range(3)]


@pytest.mark.parametrize(
    ("clip", "query_index", "key_index", "role"),
    [
        pytest.param(3, PACKED, PACKED, {}, id="encoder"),
        pytest.param(20, range(12), range(12), {}, id="a table longer than the row"),
        pytest.param(3, PACKED, PACKED, {"causal": True}, id="decoder"),
        pytest.param(20, [11], range(12), {"causal": True}, id="a decoding step"),
        pytest.param(20, [9, 30], range(4), {"cross": True}, id="a target past its source"),
    ],
)
def test_logits_follow_the_formula(clip, query_index, key_index, role):
    logits, q, k, weights = scores(f"deberta(clip={clip})", query_index, key_index, **role)
    w, causal = weights["deberta"], role.get("causal")
    assert len(w["table"]) == (clip if causal else 2 * clip)
    for h, a, b in np.ndindex(HEADS, len(query_index), len(key_index)):
        i, j = query_index[a], key_index[b]
        if causal and j > i:
            continue
        delta = min(max(i - j + clip, 0), 2 * clip - 1)
        p = w["table"][delta - clip if causal else delta]
        position_key = p @ w["key_kernel"][LAYER, :, h]
        position_query = p @ w["query_kernel"][LAYER, :, h] + w["query_bias"][LAYER, h]
        total = q[h, a] @ k[h, b] + q[h, a] @ position_key + k[h, b] @ position_query
        assert logits[h, a, b] == pytest.approx(total / np.sqrt(3 * WIDTH), abs=1e-5)


def test_a_bias_before_it_in_a_sum_is_not_scaled():
    alone, summed = (scores(s, range(4), range(4)).logits for s in ("deberta", "alibi+deberta"))
    distance = np.abs(np.arange(4) - np.arange(4)[:, None])
    assert_allclose(summed - alone, [-distance / 16, -distance / 256], atol=1e-6)
