"""Facts that the papers and their code state outright."""

import jax
import numpy as np
import pytest

from locant import ModelConfig, Positions
from locant.layers.attention import Context, SelfAttention
from locant.positions.base import StackShape
from locant.positions.combined import Combined
from locant.positions.schemes.bias import T5, Alibi, alibi_slopes


def sentence(length):
    return Positions.unpacked(np.ones((1, length), bool))


def shape(heads, causal=False):
    return StackShape(layers=1, heads=heads, d_model=4, d_k=4, d_v=4, causal=causal)


@pytest.mark.parametrize("causal", [False, True])
def test_t5_picks_the_rows_that_its_float32_code_picks(causal):
    offset = np.arange(-300, 301)
    side = 32 if causal else 16
    distance, exact = np.maximum(-offset, 0) if causal else abs(offset), side // 2
    ratio = np.float32(np.maximum(distance, exact) / exact)
    far = exact + (np.log(ratio) / np.float32(np.log(128 / exact)) * (side - exact)).astype(int)
    expected = np.where(distance < exact, distance, np.minimum(far, side - 1))
    expected += 0 if causal else side * (offset > 0)

    rows = {"params": {"table": np.arange(32.0)[:, None]}}
    found = T5(shape(1, causal)).apply(rows, offset[None, None], method="bias")
    np.testing.assert_array_equal(found[0, 0, 0], expected)


def test_alibis_slopes():
    assert (-np.log2(alibi_slopes(8))).tolist() == [1, 2, 3, 4, 5, 6, 7, 8]
    np.testing.assert_allclose(-np.log2(alibi_slopes(12))[8:], [0.5, 1.5, 2.5, 3.5], atol=1e-6)
    assert (-np.log2(alibi_slopes(3))).tolist() == [4, 8, 2]


def test_alibi_penalises_both_sides_in_an_encoder():
    bias = Alibi(shape(8)).apply({}, sentence(5), sentence(5), method="relate")
    assert bias[0, 0, 1].tolist() == [-0.5, 0, -0.5, -1, -1.5]


def test_quadratic_attention_can_be_any_convolution():
    """Cordonnier et al.'s theorem 1 in one dimension: a head for each tap of the kernel."""
    taps, channels, length = 3, 4, 9
    rng = np.random.default_rng(0)
    kernel = rng.normal(size=(taps, channels, channels)).astype(np.float32)
    x = rng.normal(size=(1, length, channels)).astype(np.float32)

    config = ModelConfig(
        d_model=channels, heads=taps, d_k=1, d_v=channels, bias=False, dtype="float32"
    )
    projections = [rng.normal(size=(channels, 2 * taps)), np.tile(np.eye(channels), taps)]
    weights = {
        "query_key_value": {"kernel": np.hstack(projections)},
        "output": {"kernel": kernel.reshape(-1, channels)},
    }
    focus = {"centre": np.array([[-1.0, 0, 1]]), "log_alpha": np.full((1, taps), np.log(46))}
    scheme = Combined(shape(taps), "quadratic(content=False)")
    scheme = scheme.bind({"params": {"quadratic": focus}})
    context = Context.of(scheme, sentence(length), sentence(length))

    def attend(x):
        return SelfAttention(config).apply({"params": weights}, x, context, None)[0]

    expected = sum(x[0, tap : length - 2 + tap] @ kernel[tap] for tap in range(taps))
    np.testing.assert_allclose(jax.jit(attend)(x)[0, 1:-1], expected, atol=1e-5)
