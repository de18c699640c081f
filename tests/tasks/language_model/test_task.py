"""Windows and perplexity, against their definitions."""

import jax
import numpy as np
import pytest

from locant.data.vocabulary import BOS, EOS
from locant.tasks.build import build_task
from tests.tasks.support import (
    DOCUMENTS,
    alone,
    config_of,
    nats,
    random_task,
    stored,
)


def test_perplexity_by_window_and_by_position():
    task, params = random_task("language_model", data__eval_lengths="16,4")
    scores, lines = task.held_out_set("dev", stored(*DOCUMENTS)).evaluate(params)
    for length in (4, 8, 16):
        found = [
            nats(alone(task, params, [BOS, *ids][i : i + length]), [*ids, EOS][i : i + length])
            for ids in DOCUMENTS
            for i in range(0, len(ids) + 1, length)
        ]
        assert scores["by_length"][str(length)] == pytest.approx(
            np.exp(np.concatenate(found).mean()), rel=1e-5
        )
    assert scores["perplexity"] == pytest.approx(scores["by_length"]["8"])
    assert scores["long_perplexity"] == pytest.approx(scores["by_length"]["16"])
    assert [line.split("\t")[0] for line in lines] == ["20", "2", "8"]
    assert [band["first"] for band in scores["by_position"]] == [0, 1, 2, 3, 4, 6, 8, 12]
    for band in scores["by_position"]:
        own = np.concatenate([window[band["first"] : band["last"] + 1] for window in found])
        assert (band["tokens"], band["perplexity"]) == (
            len(own),
            pytest.approx(np.exp(own.mean()), rel=1e-5),
        )


@pytest.mark.parametrize("short_documents, warned", [(200, True), (0, False)])
def test_documents_too_short_for_the_long_window(short_documents, warned, tmp_path, capsys):
    (path := tmp_path / "in.txt").write_text("the dog\n\n" * short_documents + "the king " * 64)
    task = build_task(config_of("language_model", data__test=path, data__eval_lengths="64"))
    task.held_out["test"].evaluate(task.objective.init(jax.random.key(0)))
    assert ("says little about length" in capsys.readouterr().err) == warned
