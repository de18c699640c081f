import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import locant
from locant.config.keys import freeze
from locant.config.schema import ModelConfig
from locant.errors import InputError
from locant.positions.changes import changed_scheme, changed_schemes
from locant.positions.parser import Term, parse
from locant.positions.registry import SCHEMES, option_defaults
from locant.tasks.model_checks import check_model
from tests.support.models import logits_of, pack_batch, random_model, random_pairs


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


NUMBERS = ["0", "1", "2", "3", "8", "-1", "0.5", "1e-300", "1e9", "2147483648", "1e300", "9" * 400]
OTHER_VALUES = ["True", "false", "None", "split", "yarn", "''", "[1, 2]", "(1,)", "{}", "1j", "b''"]
NOISE = [*"()[]=+,*'\\\n\0#é", "\ud800", "(" * 300, "-" * 5000, "lambda:", "**", "none", "0*"]


@st.composite
def terms(draw):
    name = draw(st.sampled_from(sorted(SCHEMES)))
    options = st.sampled_from([*option_defaults(SCHEMES[name])] or ["clip"])
    values = st.sampled_from(NUMBERS) | st.sampled_from(NUMBERS + OTHER_VALUES)
    given = draw(st.dictionaries(options, values, max_size=2))
    return f"{name}({', '.join(f'{key}={value}' for key, value in given.items())})"


def sums(summands):
    return st.lists(summands, min_size=1, max_size=2).map("+".join)


REPEATS = st.sampled_from(["{}", "{}", "2*({})", "({})*1", "0*{}", "True*{}", "10000000000*{}"])
ENTRIES = st.builds(str.format, REPEATS, sums(terms()))
PATTERNS = st.lists(ENTRIES, max_size=3).map(lambda entries: f"[{', '.join(entries)}]")


@st.composite
def scheme_strings(draw):
    """Mostly well formed, so that the checks behind the parser are reached too."""
    text = draw(sums(terms() | terms() | PATTERNS))
    if draw(st.integers(0, 3)) == 3:
        place = draw(st.integers(0, len(text)))
        text = text[:place] + draw(st.sampled_from(NOISE) | st.text()) + text[place + 1 :]
    return text


@pytest.mark.parametrize(
    ("task", "key"),
    [
        ("translation", "positions"),
        ("translation", "cross_positions"),
        ("language_model", "positions"),
    ],
)
def test_any_scheme_passes_the_checks_or_gets_a_short_message(task, key):
    outcomes = set()

    @settings(max_examples=150)
    @given(scheme_strings())
    def check(text):
        try:
            check_model(freeze({"task": task, f"model.{key}": text}))
            outcomes.add("passed")
        except locant.LocantError as error:
            assert len(str(error)) < 1000
            outcomes.add("refused")

    check()
    assert outcomes == {"passed", "refused"}


def test_a_users_scheme_works_and_may_be_redefined(scratch_registry):

    def outputs(slope):
        @locant.register("tilt")
        class Tilt(locant.PositionScheme):
            def rotate(self, x, positions, layer):
                return x * (1 + slope * positions.index[:, None, :, None])

        return logits_of(*random_model(positions="tilt"), batch)

    batch = pack_batch([random_pairs((5, 5))], 5)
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
        (
            "rotary(layout=split)",
            "rotary(layout=interleaved)",
            "layout is fixed .* may change: factor",
        ),
        ("shaw", "shaw(clip=4)", "clip is fixed by training"),
        ("rotary(base=500)", "rotary(base=10000)", None),
        ("rotary", "alibi", "must be the same"),
        ("rotary", "rotary+none", "must be the same"),
    ],
)
def test_only_options_meant_for_evaluation_may_change(trained, asked, message):
    with pytest.raises(InputError, match=message) if message else contextlib.nullcontext():
        changed_scheme(trained, asked)


@pytest.mark.parametrize(
    ("trained", "asked", "used"),
    [
        ("rotary(factor=3)", "rotary", "rotary(factor=3)"),
        ("rotary(factor=3)", "rotary(factor=1)", "rotary(factor=1)"),
        (
            "rotary(base=500, layout=split)",
            "rotary(factor=2)",
            "rotary(base=500, layout=split, factor=2)",
        ),
        (
            "rotary(scaling=yarn, factor=4, trained_length=24, ramp=turns)",
            "rotary(factor=8)+log_n",
            "rotary(scaling=yarn, factor=8, trained_length=24, ramp=turns)+log_n",
        ),
        (
            "rotary(scaling=yarn, factor=4, trained_length=24, ramp=turns)",
            "rotary(scaling=ntk)",
            "rotary(scaling=ntk, factor=4)",
        ),
        (
            "rotary(scaling=longrope, trained_length=8, long_factors=[1, 2.5])",
            "rotary(base=99)",
            "rotary(scaling=longrope, trained_length=8, long_factors=[1, 2.5], base=99)",
        ),
        (
            "rotary(scaling=ntk, factor=2)",
            "rerope(window=4)",
            "rerope(window=4, scaling=ntk, factor=2)",
        ),
        (
            "shaw(clip=2)+[2*rotary(base=9), rotary(factor=2)]",
            " shaw + [2*rotary,\n rotary(base=7)]",
            "shaw(clip=2)+[2*rotary(base=9), rotary(factor=2, base=7)]",
        ),
    ],
)
def test_options_that_are_not_named_keep_their_trained_values(trained, asked, used):
    assert parse(changed_scheme(trained, asked)) == parse(used)


def test_each_stack_keeps_its_own_trained_options():
    model = ModelConfig(positions="rotary(base=500)", decoder_positions="rotary(scaling=ntk)")
    assert changed_schemes(model, ["encoder", "decoder"], "rotary(factor=2)") == {
        "positions": "rotary(factor=2.0, base=500.0)",
        "decoder_positions": "rotary(factor=2.0, scaling=ntk)",
    }
