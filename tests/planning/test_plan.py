"""A plan's hours, advice and refusals."""

import pytest

from locant.config.load import resolve
from locant.planning import compiler
from locant.planning.cards import CARDS
from locant.planning.memory import Memory, advice
from locant.planning.plan import Plan
from locant.planning.traffic import Collectives, Traffic
from locant.planning.wording import as_table, in_words

BASE, GB = "wmt14_en_de_base", 10**9


def made_up_plan(state, temporary):
    traffic = Traffic(1000, CARDS["h100"].bandwidth // 50, {"all-reduce": Collectives(2, GB)})
    config = resolve(BASE, {"model.dtype": "bfloat16"})
    return Plan(
        config, CARDS["h100"], 8, 10**6, 8 * 989 * 10**10, Memory(state, temporary), traffic
    )


def test_the_hours_follow_the_slower_of_the_two_limits():
    planned = made_up_plan(GB, 9 * GB)
    assert planned.seconds == pytest.approx({"arithmetic": 0.01, "memory traffic": 0.02})
    assert planned.hours == pytest.approx(100_000 * 0.02 / 3600)
    text = in_words(planned)
    assert "10 GB on each device" in text and "2 x all-reduce (1 GB)" in text
    assert "at least 0.56 for 100,000 steps. This is an estimate" in text


def test_a_sweeps_table_has_advice_only_for_what_does_not_fit():
    text = as_table({"small": made_up_plan(GB, GB), "large": made_up_plan(GB, 100 * GB)})
    assert "large: Split each update" in text and "small:" not in text


@pytest.mark.parametrize(
    ("state", "temporary", "settings", "wanted"),
    [
        (1, 70, {}, "XLA_PYTHON_CLIENT_MEM_FRACTION=0.9"),
        (3, 200, {}, "accumulation=4"),
        (3, 200, {"train.accumulation": 2}, "accumulation=7"),
        (84, 40, {}, "fsdp on 8 devices"),
        (84, 40, {"train.parallel": "fsdp"}, "fsdp on 32 devices"),
        (3, 2000, {}, "accumulation=25 --config.model.rematerialise"),
        (3, 200, {"train.accumulation": 25, "model.rematerialise": True}, "data.max_length"),
    ],
)
def test_advice(state, temporary, settings, wanted):
    memory = Memory(state * GB, temporary * GB)
    assert wanted in advice(memory, resolve(BASE, settings), CARDS["h100"], 8)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("plan", '".[plan]"'),
        ("plan --devices 0", "--devices"),
        ("plan --devices 100000", "limit"),
        ("train --workdir x --for h100", "--dry-run"),
        ("sweep --workdir x --dry-run --devices 8", "--for"),
    ],
)
def test_refusals(command, monkeypatch, words, cause):
    monkeypatch.setattr(compiler, "entry_points", lambda group: [])
    status, _, errors = command(*words.split(), "--config", "toy")
    assert status == 2 and cause in errors
