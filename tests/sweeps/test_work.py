"""The pure function from what is stored and what is wanted to the work that is left."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest
from hypothesis import given
from hypothesis import strategies as st

import locant
from locant.config.keys import freeze
from locant.config.schema import FIELDS, KEYS, SCORING
from locant.errors import InputError
from locant.plugins.code import Code
from locant.runs.identity import RunIdentity, ScoringIdentity, can_average
from locant.runs.sweep import Published, SweepFolder, SweepRecord, SweepRun
from locant.sweeps.launch import planned
from locant.sweeps.stored import StoredStudy
from locant.sweeps.study import Wanted
from locant.sweeps.work import (
    RunState,
    States,
    work_left,
)

SETS = {"data.train": "train", "data.dev": "dev", "data.test": "test"}
BASE = replace(freeze(SETS, {"model.dtype": "float32"}))
CODE = {"scheme 'mine'": Code("1", "1"), "loss 'mine'": Code("2", "2")}
TRAINING_DATA = ("the text of data.train", "the text of data.dev", "the vocabulary")
INPUTS = ScoringIdentity(
    RunIdentity({}, dict.fromkeys(TRAINING_DATA, "3"), CODE, "4", 0),
    {},
    {"the text of data.test": "5", "the scored part of data.test": "6"},
    {"metric 'mine'": Code("7", "7")},
    "",
)
IDENTITY = INPUTS.for_config(BASE)


def launch(stored, states, config=BASE, inputs=INPUTS, seeds=(0,), label="a"):
    """The new record and the work that is left, as a launch of one variant finds them."""
    run = SweepRun(variant=label, kind="final", config=config, training=config)
    runs = [run.with_seed(seed) for seed in seeds]
    wanted = Wanted(locant.Experiment(base=None), config, runs)
    record = planned(Path(), stored, wanted, states, {run.inputs_key: inputs})
    return record, work_left(record.all_runs, states, wanted.keys)


def finished(seeds):
    record, _ = launch(SweepRecord(), States(), seeds=seeds)
    steps = BASE.train.steps
    states = {r.folder: RunState("finished", r.config, r.identity(), steps) for r in record.runs}
    return record, States(states)


def test_a_seed_that_is_added_to_a_finished_study_is_all_that_trains():
    stored, states = finished((0, 1))
    assert launch(stored, states, seeds=(0, 1)) == (stored, [])
    record, [work] = launch(stored, states, seeds=(0, 1, 2))
    assert (work.run.weights, work.trains, work.scorings) == ("runs/a/seed-2", True, ())
    assert record.runs[:2] == stored.runs and can_average(*(r.identity() for r in record.runs[1:]))


def test_a_renamed_variant_keeps_its_runs_and_its_published_figures():
    stored, states = finished((0,))
    stored = replace(stored, published=Published("Table 3", {"a": {"bleu": 25.8}}))
    record, work = launch(stored, states, label="b")
    assert not work and [(run.variant, run.folder) for run in record.runs] == [
        ("b", "runs/a/seed-0")
    ]
    assert record.published.figures == {"b": {"bleu": 25.8}}


def test_a_stored_study_repeats_each_seed_with_the_steps_that_it_had(tmp_path):
    steps = BASE.train.steps
    record, _ = launch(*finished((0, 1)), freeze(BASE, {"train.steps": 2 * steps}), seeds=(0,))
    study = StoredStudy(base=None, folder=SweepFolder(tmp_path), record=record, relocate=str)

    def wanted_steps(overrides):
        return [run.training.train.steps for run in study.wanted(overrides).runs]

    assert wanted_steps({}) == [2 * steps, steps]
    assert wanted_steps({"train.steps": 3 * steps}) == [3 * steps, 3 * steps]


def with_other_value(key):
    """The base with another value for one key."""
    old, kind = BASE.value(key), FIELDS[key].type
    if get_origin(kind) is Literal:
        new = next(each for each in get_args(kind) if each not in (old, "auto"))
    elif isinstance(old, bool):
        new = not old
    elif isinstance(old, str):
        new = {"task": "language_model", "data.eval_lengths": "512"}.get(key, f"{old}2")
    else:
        new = old / 2 + 0.01 if isinstance(old, float) else 2 * old or 2
    return replace(freeze(BASE, {key: new}))


def changed_inputs(field, number):
    """Each way in which one field of the identity can change while the config stays."""
    run, other = INPUTS.run, f"other {number}"
    for owner, build in [(run, lambda x: replace(INPUTS, run=x)), (INPUTS, lambda x: x)]:
        value = getattr(owner, field, None)
        if field == "starting_weights" and value:
            yield build(replace(owner, starting_weights=other))
        for name in value if field in ("data", "code") else ():
            new = other if field == "data" else Code(other, other)
            yield build(replace(owner, **{field: {**value, name: new}}))


def assert_never_reused(seeds, **change):
    """The launch is refused, or else every seed is trained or scored again."""
    stored, states = finished(seeds)
    try:
        record, work = launch(stored, states, seeds=seeds, **change)
    except InputError:
        return "refused"
    assert {each.run.seed for each in work} == set(seeds)
    for old, new in zip(stored.runs, record.runs, strict=True):
        assert not can_average(old.identity(), new.identity())
    return "trained" if work[0].trains else "scored"


seed_sets = st.lists(st.integers(0, 99), min_size=1, max_size=3, unique=True)


def test_the_cases_below_cover_every_field_of_the_identity():
    names = {each.name for kind in (RunIdentity, ScoringIdentity) for each in fields(kind)}
    # `dtype` is the key decode.dtype. No launch can ask for a `history`.
    assert names == {
        "run",
        "settings",
        "dtype",
        "data",
        "code",
        "starting_weights",
        "seed",
        "history",
    }


@pytest.mark.parametrize("field", ["data", "code", "starting_weights"])
@given(seeds=seed_sets, number=st.integers(1, 1000))
def test_other_data_code_or_weights_are_never_reused(field, seeds, number):
    outcomes = [assert_never_reused(seeds, inputs=each) for each in changed_inputs(field, number)]
    expected = {
        "data": ["refused"] * 4 + ["scored"],
        "code": ["refused", "refused", "scored"],
        "starting_weights": ["refused"],
    }
    assert outcomes == expected[field]


@pytest.mark.parametrize("key", [*IDENTITY.run.settings, *IDENTITY.settings, "decode.dtype"])
def test_another_setting_is_never_reused(key, monkeypatch):
    # Most keys allow another value only together with further changes, so none is checked here.
    monkeypatch.setattr("locant.config.keys.checked", lambda key, value, kind: value)
    monkeypatch.setattr("locant.config.keys.refuse_clashes", lambda config: None)
    config = with_other_value(key)
    resumes = KEYS[key].resume != "fixed"
    expected = "scored" if key in SCORING else "trained" if resumes else "refused"
    assert assert_never_reused((0, 1), config=config) == expected


@given(seeds=seed_sets)
def test_another_seed_is_never_reused(seeds):
    stored, states = finished(seeds)
    _, [work] = launch(stored, states, seeds=(100,))
    assert work.trains and work.run.weights not in states


def test_scores_of_weights_that_have_changed_since_are_never_reused():
    greedy = freeze(BASE, {"decode.beam": 1})
    stored, states = finished((0,))
    record, [work] = launch(stored, states, greedy)
    [scoring] = work.scorings
    states[scoring.folder] = RunState("finished", greedy, scoring.identity())
    assert launch(record, states, greedy)[1] == []
    trained = states[scoring.weights].identity
    edited = replace(trained, run=replace(trained.run, history=("a scheme was edited",)))
    states[scoring.weights] = replace(states[scoring.weights], identity=edited)
    assert launch(record, states, greedy)[1][0].scorings == (scoring,)


@pytest.mark.parametrize("key", ["data.train", "data.dev", "data.test", "train.log_every"])
def test_a_new_path_or_a_key_that_leaves_results_alone_gives_no_work(key):
    stored, states = finished((0, 1))
    record, work = launch(stored, states, with_other_value(key))
    assert not work and not record.afterwards
    assert [run.folder for run in record.runs] == [run.folder for run in stored.runs]
