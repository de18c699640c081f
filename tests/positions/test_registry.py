import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import locant
from locant.errors import InputError
from locant.positions.evaluation import require_same_weights
from locant.positions.parser import Term, parse
from tests.support.models import lay_out, logits_of, random_model, random_pairs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sinusodial", "Did you mean 'sinusoidal'"),
        ("shaw(clp=4)", "Did you mean 'clip'"),
        ("shaw(clip=-1)", "clip must be from 0"),
        ("shaw(clip=2.5)", "must be a whole number"),
        ("shaw(keys=maybe)", "must be True or False"),
        ("sinusoidal(layout=mixed)", "one of interleaved, split"),
        ("shaw(4)", "keyword options"),
        ("shaw(clip=1, clip=2)", "cannot read"),
        ("shaw+shaw(clip=2)", "twice"),
        ("shaw(clip=print('ran'))", "cannot read"),
        ("shaw(stack=1)", "unknown option"),
        ("", "cannot read"),
        ("shaw+", "cannot read"),
    ],
)
def test_bad_strings_are_refused(text, message, capsys):
    with pytest.raises(InputError, match=message):
        parse(text)
    assert not capsys.readouterr().out


@given(st.integers(0, 10**6), st.booleans(), st.sampled_from(["", " "]), st.booleans())
def test_options_survive_any_spacing_and_case(clip, values, gap, lower):
    flag = str(values).lower() if lower else values
    text = f"{gap}learned{gap}+{gap}shaw({gap}clip{gap}={clip},{gap}values={flag}){gap}"
    assert parse(text) == [Term("learned", {}), Term("shaw", {"clip": clip, "values": values})]


@given(st.lists(st.sampled_from(["shaw", "none", "clip", "4", "1e999", *"()=+,*[]{}'.\0 -"])))
def test_any_string_parses_or_gets_a_message(parts):
    with contextlib.suppress(InputError):
        assert all(term.name in ("shaw", "none") for term in parse("".join(parts)))


def test_a_users_scheme_works_and_may_be_redefined(scratch_registry):

    def outputs(slope):
        @locant.register("tilt")
        class Tilt(locant.PositionScheme):
            def rotate(self, x, positions, layer):
                return x * (1 + slope * positions.index[:, None, :, None])

        return logits_of(*random_model(positions="tilt"), batch)

    batch = lay_out([random_pairs((5, 5))], 5)
    plain = logits_of(*random_model(positions="none"), batch)
    np.testing.assert_allclose(outputs(0.0), plain, atol=1e-5)
    assert np.abs(outputs(0.5) - plain).max() > 0.01


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(InputError, match="built-in"):
        locant.register("shaw")(locant.PositionScheme)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positions": "sinusoidal(concat_width=512)"}, "leaves the tokens none"),
        ({"positions": "randomised(span=100)"}, "cannot draw"),
        ({"positions": "t5(max_distance=16)"}, "more than half"),
        ({"positions": "rotary", "d_k": 7}, "even width"),
        ({"positions": "rotary(factor=4, scaling=yarn)"}, "needs trained_length"),
        ({"positions": "rotary(factor=4, trained_length=24)"}, "no effect"),
        ({"decoder_positions": "shaw+tree_relative"}, "cannot use tree_relative"),
    ],
)
def test_options_that_do_not_fit_are_refused_before_any_weights_exist(options, message):
    with pytest.raises(InputError, match=message):
        locant.Transformer(locant.ModelConfig(**options), 10).length_limits()


@pytest.mark.parametrize(
    ("trained", "asked", "message"),
    [
        ("rotary", "rotary(factor=4, scaling=yarn, trained_length=24)", None),
        ("shaw(clip=16)+rotary(factor=2)", "shaw+rotary", None),
        ("rotary(layout=split)", "rotary(factor=4)", "layout is fixed .* may change: factor"),
        ("shaw", "shaw(clip=4)", "clip is fixed by training"),
        ("rotary", "alibi", "must be the same"),
        ("rotary", "rotary+none", "must be the same"),
    ],
)
def test_only_options_meant_for_evaluation_may_change(trained, asked, message):
    with pytest.raises(InputError, match=message) if message else contextlib.nullcontext():
        require_same_weights(trained, asked)
