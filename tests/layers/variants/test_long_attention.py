"""Local and memory-compressed attention, and decoding through their caches."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from locant.config.schema import DecodeConfig, ModelConfig
from locant.data.vocabulary import EOS
from locant.decoding.continuation import TextGenerator
from locant.models.decoder_only import DecoderOnly
from locant.tasks.base import initial_weights, positions_of
from tests.support import naive
from tests.support.models import SMALL, VOCAB, StubVocabulary, pack_batch, randomised
from tests.support.naive_schemes import alibi_slopes, rotary
from tests.support.schemes import SUMMABLE

BLOCK, GROUP = 4, 3
EVERY_SCHEME = "+".join(SUMMABLE)


@functools.cache
def decoder(positions, letters="LMF", **changes):
    options = {"decoder_layers": len(letters), "attention_layers": letters, "local_block": BLOCK}
    model = DecoderOnly(ModelConfig(**SMALL | options | changes, positions=positions), VOCAB)
    return model, randomised(jax.eval_shape(lambda: initial_weights(model, jax.random.key(0))))


@functools.partial(jax.jit, static_argnums=0)
def _logits(model, params, rows):
    return model.apply({"params": params}, rows.tokens, positions_of(rows))


def logits(model, params, *documents):
    """Of one row, into which the documents are packed."""
    row = pack_batch([[(ids, ids) for ids in documents]], 30).source
    return np.asarray(_logits(model, params, row))[0, : sum(map(len, documents))]


def texts(*lengths):
    return [np.random.default_rng(n).integers(4, VOCAB, n).tolist() for n in lengths]


def naive_attention(letter, p, x):
    """With rotary and ALiBi, for two heads."""
    q, k, v = np.split(naive.linear(p["query_key_value"], x), 3, axis=1)
    places = list(range(len(x)))
    if letter == "M":
        places = places[GROUP - 1 :: GROUP]
        k, v = (
            {
                j: naive.linear(p[f"{name}_convolution"], y[j + 1 - GROUP : j + 1].ravel())
                for j in places
            }
            for name, y in (("key", k), ("value", v))
        )
    output = np.zeros_like(q)
    for i in range(len(x)):
        seen = [j for j in places if j <= i and (letter != "L" or j // BLOCK == i // BLOCK)]
        for own, slope in zip([np.s_[:6], np.s_[6:]], alibi_slopes(2), strict=True):
            query = rotary({}, q[i, own], i) / 6**0.5
            odds = np.exp([query @ rotary({}, k[j][own], j) - slope * (i - j) for j in seen])
            output[i, own] = sum(
                a * v[j][own] for a, j in zip(odds / odds.sum(), seen, strict=True)
            )
    return naive.linear(p["output"], output)


def test_equal_their_definitions():
    (model, params), [ids] = decoder("rotary+alibi"), texts(23)
    c, stack = model.config, params["decoder"]
    x = params["embedding"][ids].astype(np.float64) * c.d_model**0.5
    for layer, letter in enumerate(c.attention_layers):
        p = stack[f"block_{layer}"]
        x = x + naive_attention(
            letter, p["self_attention"], naive.norm(c, p["self_residual"]["norm"], x)
        )
        y = naive.norm(c, p["feed_forward_residual"]["norm"], x)
        hidden = np.maximum(naive.linear(p["feed_forward"]["hidden"], y), 0)
        x = x + naive.linear(p["feed_forward"]["output"], hidden)
    expected = naive.norm(c, stack["norm"], x) @ params["embedding"].T
    assert_allclose(logits(model, params, ids), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("positions", ["rotary+alibi", EVERY_SCHEME], ids=["two", "all"])
def test_neither_a_packed_neighbour_nor_the_future_leaks(positions):
    model, params = decoder(positions)
    documents = texts(1, 7, 2, 14, 5)
    alone = np.concatenate([logits(model, params, ids) for ids in documents])
    assert_allclose(logits(model, params, *documents), alone, rtol=0, atol=1e-4)
    [ids] = texts(14)
    for kept in range(1, 14):
        changed = logits(model, params, ids[:kept] + [1] * (14 - kept))
        assert_allclose(changed[:kept], logits(model, params, ids)[:kept], rtol=0, atol=1e-6)
        assert np.abs(changed[kept] - logits(model, params, ids)[kept]).max() > 1e-3


def continued(model, params, prompts, tokens, beam=1):
    """EOS is banned as the first token, and the other marks always."""
    vocabulary, settings = (
        StubVocabulary(),
        DecodeConfig(beam=beam, alpha=0),
    )
    return TextGenerator(model, vocabulary, settings, tokens, may_be_empty=False)(params, prompts)


def test_the_cache_gives_what_whole_passes_give():
    model, params = decoder(EVERY_SCHEME)
    prompts = texts(1, 2, 6, 17)
    for prompt, (ids, cut) in zip(prompts, continued(model, params, prompts, 12), strict=True):
        written = ids if cut else [*ids, EOS]
        scores = logits(model, params, prompt + written)[len(prompt) - 1 : -1].copy()
        scores[:, :EOS], scores[0, EOS] = -np.inf, -np.inf
        assert scores.argmax(axis=1).tolist() == written and (len(ids) == 12) == cut


def test_a_wide_beam_finds_the_likeliest_continuation():
    model, params = decoder("rotary+alibi")
    prompts = texts(2, 7)
    for prompt, (ids, _) in zip(prompts, continued(model, params, prompts, 2, VOCAB), strict=True):
        totals = {}
        for first in range(EOS + 1, VOCAB):
            before, after = jax.nn.log_softmax(
                logits(model, params, [*prompt, first])[-2:]
            ).tolist()
            totals |= {(first, last): before[first] + after[last] for last in range(EOS, VOCAB)}
        assert ids == [token for token in max(totals, key=totals.get) if token != EOS]


def test_local_attention_is_linear_in_time_and_memory():
    def cost(letter, length):
        model, params = decoder("shaw+t5", letter, attention_block=0)
        row = pack_batch([[]], length).source
        gradient = jax.jit(jax.grad(lambda params, row: _logits(model, params, row).sum()))
        compiled = gradient.lower(params, row).compile()
        return np.array(
            [compiled.cost_analysis()["flops"], compiled.memory_analysis().temp_size_in_bytes]
        )

    short, long = cost("L", 256), cost("L", 2048)
    assert (long / short < 8.5).all() and (cost("F", 2048) / long > 10).all()
