"""The summariser's loss against its definition, and its warnings."""

import json

import jax
import pytest

from locant.data.packing import Sentences
from locant.data.vocabulary import BOS, EOS
from locant.tasks.build import build_task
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


@pytest.mark.parametrize("summary, warned", [("кошка спит", True), ("a cat sleeps", False)])
def test_letters_that_rouge_drops(summary, warned, tmp_path, capsys):
    (path := tmp_path / "in.jsonl").write_text(json.dumps({"source": "A cat.", "target": summary}))
    build_task(config_of("summarisation", data__test=path))
    assert ("drops 100% of the references' letters" in capsys.readouterr().err) == warned
