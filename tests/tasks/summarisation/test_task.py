"""The summariser's loss against its definition, and its baselines."""

import json

import jax
import pytest

from locant.data.packing import Sentences
from locant.data.vocabulary import BOS, EOS
from locant.errors import InputError
from locant.tasks.build import build_task
from locant.tasks.registry import task_scores
from locant.tasks.summarisation import data as summaries
from tests.tasks.support import (
    alone,
    config_of,
    first_batch,
    nats,
    random_task,
)


@pytest.mark.parametrize("weight, counted", [(0.0, 3), (0.5, 7)])
def test_a_summariser_reads_input_separator_and_summary(weight, counted):
    train = Sentences.of([[5, 6, 7, EOS]]), Sentences.of([[8, 9, EOS]])
    settings = {"data__summary_length": 3, "train__input_loss": weight, "train__batch_tokens": 8}
    task, params = random_task("summarisation", train=train, **settings)
    batch = first_batch(task)
    each = nats(alone(task, params, [BOS, 5, 6, 7, BOS, 8, 9]), [5, 6, 7, EOS, 8, 9, EOS])
    total, count = jax.jit(task.objective.loss)(params, batch)
    assert total == pytest.approx(weight * each[:4].sum() + each[4:].sum(), rel=1e-5)
    assert count == task.counted(batch) == counted


def test_a_separator_of_text_takes_the_marks_place():
    settings = {"data__summary_length": 3, "data__separator": "20 21", "data__extractor": "lead"}
    task, _ = random_task("summarisation", **settings)
    assert task.input_ids("5 6 7 8") == [BOS, 5, 6, 7, 20, 21]
    pair = summaries.from_text("5 6 7 8")._replace(target="9 10")
    joined = task.held_out_set("dev", [pair]).joined
    assert joined.tokens.tolist() == [5, 6, 7, 20, 21, 9, 10, EOS]
    assert joined.extras["is_prompt"].tolist() == [1] * 5 + [0] * 3


@pytest.mark.parametrize(("room", "tokens"), [(20, 50), (90, 90)])
def test_generate_has_room_for_a_whole_summary(room, tokens):
    assert random_task("summarisation", summary={"summary_length": room})[0].new_tokens == tokens


def test_the_held_out_loss_reads_a_long_summary_whole():
    task, params = random_task("summarisation", summary={"summary_length": 3})
    target = [9, 10, 11, 12, 13, 14, 15, 16]
    pair = summaries.from_text("5 6")._replace(target=" ".join(map(str, target)))
    each = nats(alone(task, params, [BOS, 5, 6, BOS, *target]), [5, 6, EOS, *target, EOS])
    loss = task.held_out_set("dev", [pair]).validate(params).metrics["dev_loss"]
    assert loss == pytest.approx(each[3:].mean(), rel=1e-4)


@pytest.mark.parametrize("with_title, read", [(False, [9, 5, 6]), (True, [9, 9, 5, 6])])
def test_the_title_ranks_the_passages_and_may_go_first(with_title, read):
    task, _ = random_task("summarisation", data__summary_length=3, data__with_title=with_title)
    assert task.input_ids('{"title": "9", "source": ["5 6", "9"]}') == [BOS, *read, BOS]


def test_a_lead_over_a_baseline_has_a_paired_interval():
    task, _ = random_task("summarisation", data__summary_length=3, data__with_title=True)
    given = '{"title": "9", "source": ["5 6", "9 7"]}'
    pairs = [summaries.from_text(given)._replace(target=text) for text in ("5 6", "9", "8")]
    found = task.held_out_set("dev", pairs).baselines(["5 6", "9", "8"])
    assert found["title"]["rouge_l"] == pytest.approx(100 / 3)
    # The leads are 100, 0 and 100. Their mean's standard error is 100 / 3, and t is 4.3027.
    expected = {"delta": 200 / 3, "low": (200 - 430.27) / 3, "high": (200 + 430.27) / 3}
    assert found["title"]["margin"] == pytest.approx(expected, rel=1e-4)
    assert "margin" not in task.held_out_set("dev", pairs).baselines(["9"] * 3)["title"]


def test_summaries_with_subword_markers_need_remove_bpe(tmp_path):
    record = {"source": "A cat.", "target": "a c@@ at slee@@ ps"}
    (path := tmp_path / "in.jsonl").write_text(json.dumps(record))
    with pytest.raises(InputError, match="remove_bpe"):
        build_task(config_of("summarisation", data__test=path))
    config = build_task(config_of("summarisation", data__test=path, data__remove_bpe=True)).config
    assert task_scores(config, ["a ca@@ t sleeps"], [record["target"]])["rouge2"] == 100
