"""Windows and perplexity, against their definitions."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from locant.data.packing import Batch, PackedSequences
from locant.data.vocabulary import BOS, EOS
from locant.errors import InputError
from locant.tasks.build import build_task
from locant.tasks.language_model import task as scoring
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


@pytest.mark.parametrize("stride, first_tokens", [(3, 0), (1, 11), (12, 0)])
def test_a_sliding_window_scores_each_token_once(stride, first_tokens, monkeypatch):
    monkeypatch.setattr(scoring, "_TOKENS_AT_ONCE", 64)
    keys = {"data__eval_lengths": "16", "data__eval_stride": stride}
    task, params = random_task("language_model", data__eval_tokens=first_tokens, **keys)
    scores, _ = task.held_out_set("dev", stored(*DOCUMENTS)).evaluate(params)
    kept = [[*ids, EOS][: first_tokens or None] for ids in DOCUMENTS]
    texts = [" ".join(str(token) for token in ids if token != EOS) for ids in kept]
    size, words = sum(map(len, texts)), sum(len(text.split()) for text in texts)
    for length, prefix in [(8, ""), (16, "long_")]:
        found = []
        for ids in kept:
            for i, token in enumerate(ids):
                start = next(s for s in range(0, i + 1, min(stride, length)) if i < s + length)
                found += [*nats(alone(task, params, [BOS, *ids][start : i + 1])[-1:], [token])]
        names = "perplexity", "bits_per_byte", "word_perplexity"
        expected = np.exp(np.mean(found)), sum(found) / np.log(2) / size, np.exp(sum(found) / words)
        assert [scores[prefix + name] for name in names] == pytest.approx(expected, rel=1e-5)
        assert scores["bits_per_byte_by_length"][str(length)] == scores[f"{prefix}bits_per_byte"]
    assert scores["tokens"] == len(found) and f"stride:{stride}" in scores["signature"]


def test_a_stride_may_skip_no_token():
    with pytest.raises(InputError, match="would skip tokens"):
        config_of("language_model", data__eval_stride=33)


def test_a_long_window_never_holds_all_its_logits():
    task, _ = random_task("language_model", model__attention_layers="LL", model__local_block=16)
    length, vocabulary = 8192, 50_000
    objective = replace(task.objective, model=task.model.clone(vocab_size=vocabulary))
    params = jax.eval_shape(objective.init, jax.random.key(0))
    rows = PackedSequences(*[jax.ShapeDtypeStruct((1, length), np.int32)] * 3)
    compiled = jax.jit(objective.token_values).lower(params, Batch(rows, rows)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * length * vocabulary / 8


def test_a_closed_vocabulary_is_scored_as_in_papers(tmp_path):
    texts = {"train": "a <unk> sings\na lark sings", "dev": "a <unk> sings\na lark"}
    for split, text in (texts | {"test": "a wren sings\na lark"}).items():
        (tmp_path / split).write_text(f"{text}\n")
    keys = {f"data__{split}": tmp_path / split for split in ("train", "dev", "test")}
    task = build_task(config_of("language_model", data__vocabulary="word", **keys))
    params = task.objective.init(jax.random.key(0))
    given, raw = (task.held_out[split].evaluate(params)[0] for split in ("dev", "test"))
    assert given["words"] == raw["words"] == given["tokens"] == 5 + 2
    assert raw["word_perplexity"] == pytest.approx(given["perplexity"])
    assert "bits_per_byte" in given and "bits_per_byte" not in raw


def test_an_opening_that_ends_inside_a_character_counts_the_bytes_that_were_scored(tmp_path):
    (path := tmp_path / "in.txt").write_text("\u4e00\u4e8c\u4e09")  # three bytes each
    task = build_task(config_of("language_model", data__test=path, data__eval_tokens=5))
    assert task.vocabulary.pieces(task.held_out["test"].texts.tokens)[-1] == "<0xE4>"
    scores, _ = task.held_out["test"].evaluate(task.objective.init(jax.random.key(0)))
    assert scores["bytes"] == 4
