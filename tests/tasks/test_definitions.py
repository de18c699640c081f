"""Windows, masks, losses and patches against what they are defined to be."""

import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import locant
from locant.config.keys import freeze
from locant.data.corpus import Pair
from locant.data.packing import Cursor, Sentences
from locant.data.vocabulary import BOS, EOS
from locant.models.vision import grid_positions
from locant.positions.base import StackShape
from locant.positions.schemes.grid import GridRelative
from locant.tasks.kinds import KINDS
from tests.support.models import SMALL, VOCAB, randomised


class Numbers:
    """A vocabulary for texts that spell out their ids."""

    start, mask, marks, sha256 = BOS, 1, (0, 1, BOS, EOS), "numbers"

    def __len__(self):
        return VOCAB

    def encode(self, text):
        return [*map(int, text.split()), EOS]

    def encode_all(self, texts):
        return list(map(self.encode, texts))


def kind_of(task, facts=None, **settings):
    flat = {key.replace("__", "."): value for key, value in settings.items()}
    base = {"data.max_length": 8, "train.batch_tokens": 32, "train.label_smoothing": 0}
    kind = KINDS[task](freeze({"task": task, "model": SMALL}, base, flat), Numbers(), facts or {})
    return kind, randomised(jax.eval_shape(kind.objective.init, jax.random.key(0)))


def alone(kind, params, ids):
    """The model's outputs for one text in a row of its own."""
    real = np.arange(16)[None] < len(ids)
    tokens = np.pad(ids, (0, 16 - len(ids)))[None]
    return np.asarray(_apply(kind.model, params, tokens, locant.Positions.unpacked(real)))[
        0, : len(ids)
    ]


_apply = jax.jit(lambda model, params, *x: model.apply({"params": params}, *x), static_argnums=0)


def nats(logits, wanted):
    return -np.asarray(jax.nn.log_softmax(logits))[np.arange(len(wanted)), wanted]


def stored(*documents):
    return [Pair(json.dumps(" ".join(map(str, ids))), "") for ids in documents]


DOCUMENTS = [list(range(4, 23)), [9], [5, 6, 7, 8, 9, 10, 11]]


def test_perplexity_by_window_and_by_position():
    kind, params = kind_of("language_model", data__eval_lengths="16,4")
    scores, lines = kind.held_out("dev", stored(*DOCUMENTS)).evaluate(params)
    for length in (4, 8, 16):
        found = [
            nats(alone(kind, params, [BOS, *ids][i : i + length]), [*ids, EOS][i : i + length])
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


@pytest.mark.parametrize("weight, counted", [(0.0, 3), (0.5, 7)])
def test_a_summariser_reads_input_separator_and_summary(weight, counted):
    kind, params = kind_of(
        "summarisation", data__summary_length=3, train__input_loss=weight, train__batch_tokens=8
    )
    train = kind.arranged((Sentences.of([[5, 6, 7, EOS]]), Sentences.of([[8, 9, EOS]])))
    batch, _ = next(kind.batches(train, Cursor(), None))
    each = nats(alone(kind, params, [BOS, 5, 6, 7, BOS, 8, 9]), [5, 6, 7, EOS, 8, 9, EOS])
    total, count = jax.jit(kind.objective.loss)(params, batch)
    assert total == pytest.approx(weight * each[:4].sum() + each[4:].sum(), rel=1e-5)
    assert count == kind.counted(batch) == counted


def test_masking_follows_berts_rule():
    kind, _ = kind_of("masked_lm")
    tokens = np.tile([BOS, *[7] * 20, EOS, BOS, *[7] * 20, EOS, 0, 0], (2000, 1))
    fed, slots, chosen = jax.jit(kind.objective.corrupted)(tokens, tokens > 0, jax.random.key(0))
    predicted = np.zeros_like(tokens, bool)
    np.put_along_axis(predicted, np.asarray(slots), np.asarray(chosen), axis=1)
    assert (predicted.sum(axis=1) == 6).all() and (tokens[predicted] == 7).all()
    assert (fed == tokens)[~predicted].all()
    assert_allclose(predicted.mean(axis=0)[tokens[0] == 7], 0.15, atol=0.035)
    shares = [(fed[predicted] == token).mean() for token in (1, 7)]
    assert_allclose(shares, np.array([0.8, 0.1]) + 0.1 / VOCAB, atol=0.015)


def test_masked_perplexity_and_the_training_loss():
    kind, params = kind_of("masked_lm", train__mask_rate=0.3)
    held_out = kind.held_out("dev", stored(*DOCUMENTS))
    expected, first = [], 0
    for ids in DOCUMENTS:
        shown = [1 if first + i in held_out.hidden else token for i, token in enumerate(ids)]
        for i in range(0, len(ids), 6):
            fed, wanted = ([BOS, *x[i : i + 6], EOS] for x in (shown, ids))
            expected += nats(alone(kind, params, fed), wanted)[np.array(fed) == 1].tolist()
        first += len(ids) + 1
    scores, _ = held_out.evaluate(params)
    assert scores["tokens"] == len(expected) == round(0.3 * 27)
    assert scores["perplexity"] == pytest.approx(np.exp(np.mean(expected)), rel=1e-5)

    kind, _ = kind_of("masked_lm", train__mask_rate=0.3, train__batch_tokens=8)
    batch, _ = next(
        kind.batches(kind.arranged(Sentences.of([[5, 6, 7, 8, 9, EOS]])), Cursor(), None)
    )
    tokens, corrupted = batch.source.tokens, jax.jit(kind.objective.corrupted)
    fed, slots, chosen = (x[0] for x in corrupted(tokens, tokens > 0, jax.random.key(0)))
    each = nats(alone(kind, params, fed[:7]), tokens[0, :7])
    total, count = jax.jit(kind.objective.loss)(params, batch)
    assert total == pytest.approx(each[slots[chosen]].sum(), rel=1e-5)
    assert count == kind.counted(batch) == 2


@pytest.mark.parametrize("labels", [["a", "b", "c"], []], ids=["labels", "numbers"])
def test_packed_texts_each_meet_their_own_answer(labels):
    kind, params = kind_of("classification", {"labels": labels}, train__batch_tokens=16)
    texts = [[BOS, 5, EOS], [BOS, 6, 7, 8, EOS], [BOS, 9, 4, EOS]]
    answers = np.array([2, 0, 1], np.int32) if labels else np.array([-1.5, 0, 4.25], np.float32)
    outputs = np.stack([alone(kind, params, ids)[0] for ids in texts])
    expected = nats(outputs, answers) if labels else (outputs[:, 0] - answers) ** 2
    batch, _ = next(kind.batches(kind.arranged((Sentences.of(texts), answers)), Cursor(), None))
    total, count = jax.jit(kind.objective.loss)(params, batch)
    assert total == pytest.approx(expected.sum(), rel=1e-5) and count == kind.counted(batch) == 3


def test_grid_labels_tell_offsets_apart_and_nothing_else():
    positions, offsets = grid_positions(1, 3, 5), {}
    scheme = GridRelative(StackShape(1, 1, 2, 2, 2, False), clip=2, keys=False, values=False)
    [labels] = scheme.apply({}, positions, positions, method="relate").tolist()
    for i, j in np.ndindex(16, 16):
        offset = np.clip(np.subtract(divmod(j - 1, 5), divmod(i - 1, 5)), -2, 2)
        offsets.setdefault(labels[i][j], set()).add(tuple(offset) if i and j else "class token")
    assert sorted(offsets) == list(range(26)) and all(len(own) == 1 for own in offsets.values())


def test_without_positions_only_moving_whole_patches_changes_nothing():
    facts = {"labels": list("abc"), "image_shape": [4, 6, 3]}
    kind, params = kind_of("images", facts, model__patch_size=2, model__positions="none")
    image = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    moved = [np.roll(image, shift, (0, 1)) for shift in [(0, 0), (2, 2), (0, 1)]]
    same, by_patches, by_a_pixel = _apply(kind.model, params, np.stack(moved))
    assert_allclose(by_patches, same, atol=1e-5)
    assert np.abs(by_a_pixel - same).max() > 1e-3
