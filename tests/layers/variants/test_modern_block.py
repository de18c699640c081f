"""Grouped queries, QK-norm, gates and the parallel residual. tests/peers has transformers' own."""

import functools
from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import locant
from locant.config.keys import freeze
from locant.config.schema import DecodeConfig, ModelConfig
from locant.data.vocabulary import EOS
from locant.decoding.continuation import TextGenerator
from locant.models.decoder_only import DecoderOnly
from locant.models.flops import one_stack_flops
from locant.tasks.base import initial_weights, positions_of
from locant.tasks.translation.objective import model_inputs
from tests.support import naive
from tests.support.models import VOCAB, StubVocabulary, pack_batch, random_model, randomised
from tests.support.naive_schemes import rotary

SIZES = {"decoder_layers": 1, "d_model": 12, "d_ff": 20, "heads": 4, "d_k": 4, "d_v": 6}
MODERN = {"key_value_heads": 2, "qk_norm": True, "gated_feed_forward": True, "bias": False}
MODERN |= {"parallel_residual": True, "query_key_value_bias": True, "positions": "rotary"}
IDS = np.random.default_rng(0).integers(4, VOCAB, 11).tolist()
ROW = pack_batch([[(IDS[:3], []), (IDS, [])]], 16).source


@functools.cache
def decoder(**options):
    model = DecoderOnly(ModelConfig(**SIZES | options), VOCAB)
    return model, randomised(jax.eval_shape(lambda: initial_weights(model, jax.random.key(0))))


@functools.partial(jax.jit, static_argnums=0)
def logits(model, params, rows):
    return model.apply({"params": params}, rows.tokens, positions_of(rows))


def test_the_block_equals_its_formulas_in_a_packed_row():
    model, params = decoder(**MODERN, activation="silu", norm="rms", rematerialise=True)
    c, block = model.config, params["decoder"]["block_0"]
    p, f = block["self_attention"], block["feed_forward"]
    x = params["embedding"][IDS] * 12**0.5

    projected = naive.linear(p["query_key_value"], naive.norm(c, block["self_residual"]["norm"], x))
    q, k, v = np.split(projected, [16, 24], axis=1)
    q = naive.norm(c, p["query_norm"], q.reshape(-1, 4)).reshape(11, 4, 4)
    k, v = naive.norm(c, p["key_norm"], k.reshape(-1, 4)).reshape(11, 2, 4), v.reshape(11, 2, 6)
    heads = np.zeros((11, 4, 6))
    for i, h in np.ndindex(11, 4):
        query = rotary({}, q[i, h], i) / 2
        odds = np.exp([query @ rotary({}, k[j, h // 2], j) for j in range(i + 1)])
        heads[i, h] = odds / odds.sum() @ v[: i + 1, h // 2]
    y = naive.norm(c, block["feed_forward_residual"]["norm"], x)
    gate = y @ f["gate"]["kernel"]
    gated = gate / (1 + np.exp(-gate)) * (y @ f["hidden"]["kernel"])
    x = x + heads.reshape(11, -1) @ p["output"]["kernel"] + gated @ f["output"]["kernel"]

    expected = naive.norm(c, params["decoder"]["norm"], x) @ params["embedding"].T
    assert_allclose(logits(model, params, ROW)[0, 3:14], expected, rtol=0, atol=1e-4)


def test_canon_convolves_both_branches_of_a_gated_network():
    model, params = decoder(gated_feed_forward=True, activation="silu", positions="canon(sites=D)")
    gradients = jax.jit(jax.grad(lambda p: logits(model, p, ROW).std()))(params)
    kernel = gradients["decoder"]["positions"]["canon"]["kernel_D"]
    assert kernel.shape == (1, 4, 2 * 20) and kernel.all()


def with_own_heads(params):
    """The weights with a copy of its group's keys and values for each head."""

    def repeated(path, x):
        if path[-2:-1] != (jax.tree_util.DictKey("query_key_value"),):
            return x
        q, *shared = jax.numpy.split(x, [16, 24], axis=-1)
        copies = (y.reshape(*y.shape[:-1], 2, -1).repeat(2, -2) for y in shared)
        return jax.numpy.concatenate([q, *(y.reshape(*y.shape[:-2], -1) for y in copies)], -1)

    return jax.tree.map_with_path(repeated, params)


@pytest.mark.parametrize(
    "options",
    [
        {"positions": "transformer_xl+rotary", "attention_layers": "L", "local_block": 4},
        {"positions": "canon"},
    ],
    ids=["shared", "told apart"],
)
def test_a_group_equals_heads_with_the_same_weights_and_so_do_its_gradients(options):
    grouped, params = decoder(key_value_heads=2, **options)
    plain = DecoderOnly(replace(grouped.config, key_value_heads=0), VOCAB)

    def loss(params, model):
        weights = with_own_heads(params) if model is plain else params
        return (logits(model, weights, ROW)[0, :14] ** 2).mean()

    found, expected = (
        jax.jit(jax.value_and_grad(loss), static_argnums=1)(params, m) for m in (grouped, plain)
    )
    jax.tree.map(functools.partial(assert_allclose, rtol=0, atol=1e-4), found, expected)


@pytest.mark.parametrize("positions, heads", [("rotary+alibi+shaw", 2), ("canon", 4)])
def test_the_cache_holds_only_the_heads_that_differ(positions, heads):
    model, params = decoder(**MODERN | {"positions": positions})
    bound = model.bind({"params": params})
    [layer] = jax.eval_shape(lambda: bound.decode(ROW.tokens, positions_of(ROW)).cache.layers)
    assert layer.keys.shape == (1, heads, 16, 4) and layer.values.shape == (1, heads, 16, 6)


def test_a_wide_beam_finds_the_likeliest_continuation_through_shared_heads():
    model, params = decoder(**MODERN | {"positions": "rotary(scaling=dynamic, trained_length=16)"})
    vocabulary, settings = (
        StubVocabulary(),
        DecodeConfig(beam=VOCAB, alpha=0),
    )
    [(ids, _)] = TextGenerator(model, vocabulary, settings, 2, may_be_empty=False)(params, [IDS])
    firsts = np.arange(EOS + 1, VOCAB)
    rows = pack_batch([[([*IDS, first], [])] for first in firsts], 12).source
    log_probs = np.asarray(jax.nn.log_softmax(logits(model, params, rows)))
    totals = log_probs[0, -2, firsts, None] + log_probs[:, -1, EOS:]
    first, last = np.unravel_index(totals.argmax(), totals.shape)
    assert ids == [token for token in (firsts[first], EOS + last) if token != EOS]


def test_flops_count_every_kernel_once():
    model, params = decoder(**MODERN)
    kernels = sum(x.size for x in jax.tree.leaves(params["decoder"]) if x.ndim == 2)
    attention = 4 * (4 + 6) * 16
    assert one_stack_flops(model.config, 1, 1, 16, 0) == 6 * 16 * (kernels + attention)


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"key_value_heads": 3}, "does not divide model.heads"),
        ({"parallel_residual": True, "norm_placement": "post"}, "norm_placement=pre"),
        ({"qk_norm": True, "decoder_layers": 1, "attention_layers": "M"}, "an M layer"),
    ],
)
def test_what_cannot_work_is_refused(settings, cause):
    with pytest.raises(locant.LocantError, match=cause):
        freeze({"task": "language_model", "model": settings})


def _in_the_block(module, method):
    return method in ("__call__", "read") and bool(module.path) and module.name != "decoder"


def test_a_parallel_decoder_block_gives_cross_attention_its_own_input():
    model, params = random_model(encoder_layers=1, decoder_layers=1, parallel_residual=True)
    inputs = model_inputs(pack_batch([[(IDS, IDS[:5])]], 12))
    forward = functools.partial(model.apply, capture_intermediates=_in_the_block)
    found = jax.jit(forward)({"params": params}, *inputs)[1]["intermediates"]["decoder"]
    [x], block = found["dropout"]["__call__"], found["block_0"]
    for sublayer in ("self_residual", "cross_residual", "feed_forward_residual"):
        expected = naive.norm(model.config, params["decoder"]["block_0"][sublayer]["norm"], x[0])
        assert_allclose(block[sublayer]["read"][0][0], expected, rtol=0, atol=1e-5)
    updates = [block[f"{x}_attention"]["__call__"][0][0] for x in ("self", "cross")]
    expected = x + sum(updates) + block["feed_forward"]["__call__"][0]
    assert_allclose(block["__call__"][0][0], expected, rtol=0, atol=1e-5)
