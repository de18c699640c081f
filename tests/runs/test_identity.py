"""A result is averaged with another, or reused, only if all that it depends on is the same."""

import json
import random
import shutil
from dataclasses import fields, replace

import pytest

import locant
from locant.config.load import resolve
from locant.config.schema import KEYS, SAME_RESULTS
from locant.errors import InputError
from locant.plugins import loading
from locant.plugins.code import Code
from locant.runs.folder import RunFolder
from locant.runs.identity import (
    PATHS,
    ScoringIdentity,
    can_average,
    differences,
    is_done,
    obstacles,
)
from locant.training.run import train_seeds
from tests.support.micro import contents

SHORT = {"train.steps": 2, "train.warmup_steps": 1}
CODE = {"scheme 'a'": Code("1", "1"), "metric 'b'": Code("2", "2")}
PLUGIN = """
import optax
import locant

WEIGHT = 1.0

@locant.register_loss("mine")
def loss(logits, labels):
    return WEIGHT * optax.softmax_cross_entropy(logits, labels)

def length(text):
    return len(text)

@locant.register_metric("long")
def metric(output, reference):
    return length(output)
"""


@pytest.fixture
def identity(finished_run):
    stored = RunFolder(finished_run).identity()
    return replace(stored, code=CODE, run=replace(stored.run, code=CODE))


def one_change_each(record, rng):
    """Copies of an identity that differ from it in one value, at any depth."""

    def other(value):
        if isinstance(value, Code):
            return Code(str(rng.random()), value.definition_sha256)
        return (*value, "an edit") if isinstance(value, tuple) else f"{value}{rng.random()}"

    for field in fields(record):
        value = getattr(record, field.name)
        if field.name == "run":
            changes = one_change_each(value, rng)
        elif isinstance(value, dict):
            assert value, f"the test has no {field.name} to change"
            changes = ((key, value | {key: other(value[key])}) for key in value)
        else:
            changes = [(field.name, other(value))]
        yield from ((name, replace(record, **{field.name: x})) for name, x in changes)


def test_each_field_keeps_results_apart_and_is_named(identity):
    changed = list(one_change_each(identity, random.Random(0)))
    assert len(changed) > 100
    for name, other in changed:
        [difference] = differences(identity, other)
        assert difference.name.endswith(name)
        assert can_average(identity, other) == (name == "seed"), name
        assert is_done(identity, other) == (name == "history"), name


def test_every_key_is_in_the_identity_or_has_a_reason_not_to_be(identity):
    hashed = PATHS | {"data.columns", "data.unquote", "data.no_label"}
    covered = {*identity.run.settings, *identity.settings, "seed", "decode.dtype"}
    assert covered == KEYS.keys() - SAME_RESULTS - hashed


def test_it_is_stored_and_a_newer_key_has_its_default(finished_run, identity):
    assert RunFolder(finished_run).record().identity
    stored = json.loads(json.dumps(identity.to_json()))
    del stored["run"]["settings"]["model.dropout"], stored["settings"]["decode.beam"]
    assert not differences(identity, ScoringIdentity.from_json(stored))


def test_only_more_training_or_another_precision_can_happen_in_place(finished_run, identity):
    def names(**keys):
        wanted = identity.for_config(resolve(finished_run / "config.json", keys))
        assert not is_done(identity, wanted)
        return [each.name for each in obstacles(identity, wanted)]

    assert names(train={"steps": 30}, decode={"dtype": "bfloat16"}) == []
    assert names(seed=1) == ["seed"] and names(decode={"beam": 7}) == ["decode.beam"]


@pytest.fixture
def moved(micro, tmp_path):
    """The micro config, on a copy of its data."""
    folder = shutil.copytree(micro.parent, tmp_path / "data")
    return resolve(micro, {f"data.{x}": str(folder / x) for x in ("train", "dev", "test")})


def test_moved_data_is_the_same_data(moved, run_copy):
    before = contents(run_copy)
    assert locant.train(moved, run_copy) == RunFolder(run_copy).results()
    assert contents(run_copy) == before


@pytest.mark.parametrize("split", ["train", "dev", "test"])
def test_edited_data_is_refused(moved, run_copy, tmp_path, split):
    path = tmp_path / f"data/{split}.de"
    path.write_text(f"ja {path.read_text()}")
    with pytest.raises(InputError, match=f"text of data.{split} has changed"):
        locant.train(moved, run_copy)
    with pytest.raises(InputError, match=f"data.{split} has changed.*after the sweep"):
        train_seeds([(moved, tmp_path / "new")], [RunFolder(run_copy).identity()])
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_an_edit_to_what_a_loss_or_a_metric_uses_is_refused(micro, scratch_registry, tmp_path):
    def train(old="", new=""):
        (tmp_path / "mine.py").write_text(PLUGIN.replace(old, new))
        loading.load(str(tmp_path / "mine.py"))
        config = resolve(micro, SHORT, {"train.loss": "mine", "decode.best_by": "long"})
        return locant.train(config, tmp_path / "run")

    results = train()
    with pytest.raises(InputError, match="loss 'mine' has changed"):
        train("= 1.0", "= 2.0")
    with pytest.raises(InputError, match="metric 'long' has changed"):
        train("len(text)", "-len(text)")
    assert train("WEIGHT = 1.0", "WEIGHT = 1.0  # a comment") == results


@pytest.mark.slow
def test_replaced_starting_weights_are_refused_and_moved_ones_are_not(micro, run_copy, tmp_path):
    def train(base):
        return locant.train(resolve(micro, SHORT, {"train.start_from": str(base)}), tmp_path / "a")

    results = train(run_copy)
    base = shutil.move(run_copy, tmp_path / "base")
    assert train(base) == train(run_copy) == results
    locant.train(resolve(micro, {"train.steps": 25}), base)
    with pytest.raises(InputError, match="starting weights have changed"):
        train(base)


@pytest.mark.slow
@pytest.mark.parametrize(("schedule", "is_same"), [("inverse_sqrt", True), ("cosine", False)])
def test_a_run_extended_during_its_decay_is_another_run(micro, tmp_path, schedule, is_same):
    for name, steps in [("whole", 5), ("extended", 3), ("extended", 5)]:
        keys = {"train.steps": steps, "train.schedule": schedule}
        locant.train(resolve(micro, SHORT, keys), tmp_path / name)
    whole, extended = (RunFolder(tmp_path / name).identity() for name in ("whole", "extended"))
    assert can_average(whole, extended) == is_same
