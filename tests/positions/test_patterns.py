"""A scheme for each layer."""

import contextlib

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import locant
from locant.config.keys import freeze
from locant.errors import InputError
from locant.positions.parser import parse
from locant.tasks.build import abstract_weights
from locant.tasks.model_checks import check_model
from tests.support import naive
from tests.support.models import random_model
from tests.support.naive_schemes import Place


def test_a_pattern_repeats():
    terms = parse("sinusoidal+[2*(rotary+alibi), none]")
    served = [(t.name, [layer for layer in range(7) if t.serves(layer)]) for t in terms]
    local = [0, 1, 3, 4, 6]
    assert served == [
        ("sinusoidal", [*range(7)]),
        ("rotary", local),
        ("alibi", local),
        ("none", [2, 5]),
    ]


def test_each_layer_equals_the_loops_of_its_own_terms():
    pattern = "alibi+[shaw(clip=2), shaw(clip=1)+rotary]"
    model, params = random_model(encoder_positions=pattern, encoder_layers=3)
    weights = jax.tree.map(np.float64, params["encoder"])
    x = expected = np.random.default_rng(0).normal(size=(7, 12)).astype(np.float32)
    even, odd = {"shaw": {"clip": 2}}, {"shaw": {"clip": 1}, "rotary": {}}
    for layer, (terms, name) in enumerate([(even, "shaw"), (odd, "shaw_2"), (even, "shaw")]):
        place = Place(2, 12, False, 7, layer // 2)
        scheme = naive.Scheme({"alibi": {}} | terms, {"shaw": weights["positions"][name]}, place)
        expected = naive.block(model.config, weights[f"block_{layer}"], expected, None, scheme)
    where = locant.Positions.unpacked(np.ones((1, 7), bool))
    found = jax.jit(lambda p: model.bind({"params": p}).encoder(x[None], where).output)(params)
    assert_allclose(found[0], naive.norm(model.config, weights["norm"], expected), atol=1e-4)


def test_a_term_has_weights_only_for_its_own_layers():
    config = freeze({"task": "language_model", "model.positions": "[2*shaw, none]"})
    assert abstract_weights(config, 9)["decoder"]["positions"]["shaw"]["key_table"].shape[0] == 4


@pytest.mark.parametrize(
    ("scheme", "cause"),
    [
        ("[]", "cannot read"),
        ("[0*rotary, none]", "cannot read"),
        ("[999999999999*rotary]", "cannot read"),
        ("[[rotary], none]", "cannot read"),
        ("3*rotary", "cannot read"),
        ("rotary+[rotary, none]", "twice"),
        ("[t5, none]+[2*rotary, alibi]", "differ in length"),
        ("[6*rotary, none]", "over 6 layers"),
        ("quadratic(content=False)+deberta", "cannot share a layer"),
        ("[pope, none]+tupe", "cannot share a layer"),
        ("[learned, rotary]", "acts on a stack's input"),
    ],
)
def test_a_pattern_that_cannot_hold_is_refused(scheme, cause):
    with pytest.raises(InputError, match=cause):
        check_model(freeze({"model.positions": scheme}))


def test_a_long_bad_string_is_not_echoed_whole():
    with pytest.raises(InputError, match="cannot read") as refusal:
        parse("shaw(" * 20_000)
    assert len(str(refusal.value)) < 500


@pytest.mark.parametrize(
    ("scheme", "refused"),
    [
        ("quadratic(content=False)", True),
        ("t5+quadratic(content=False)", True),
        ("quadratic(content=False)+alibi+rotary", True),
        ("quadratic(content=False)+t5", False),
        ("quadratic", False),
    ],
)
def test_relu_attention_is_refused_only_where_no_logit_can_be_positive(scheme, refused):
    with pytest.raises(InputError, match="no logit") if refused else contextlib.nullcontext():
        check_model(freeze({"model.positions": scheme, "model.attention_weights": "relu"}))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"positions": "stick_breaking", "attention_weights": "relu"}, "weights itself"),
        ({"positions": "forgetting", "attention_layers": "FFLFFF"}, "regroup their keys"),
        ({"positions": "canon", "feed_forward": False}, "has none"),
        ({"positions": "canon", "attention_layers": "MFFFFF"}, "regroup their keys"),
    ],
)
def test_a_hook_that_a_layer_would_skip_or_undo_is_refused(model, cause):
    with pytest.raises(InputError, match=cause):
        check_model(freeze({"task": "language_model", "model": model}))
