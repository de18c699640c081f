"""Masking and its loss, against their definitions."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from locant.data.packing import Sentences
from locant.data.vocabulary import BOS, EOS
from tests.support.models import VOCAB
from tests.tasks.support import DOCUMENTS, alone, first_batch, nats, random_task, stored


def test_masking_follows_berts_rule():
    task, _ = random_task("masked_lm")
    tokens = np.tile([BOS, *[7] * 20, EOS, BOS, *[7] * 20, EOS, 0, 0], (2000, 1))
    fed, slots, chosen = jax.jit(task.objective.corrupted)(tokens, tokens > 0, jax.random.key(0))
    predicted = np.zeros_like(tokens, bool)
    np.put_along_axis(predicted, np.asarray(slots), np.asarray(chosen), axis=1)
    assert (predicted.sum(axis=1) == 6).all() and (tokens[predicted] == 7).all()
    assert (fed == tokens)[~predicted].all()
    assert_allclose(predicted.mean(axis=0)[tokens[0] == 7], 0.15, atol=0.035)
    shares = [(fed[predicted] == token).mean() for token in (1, 7)]
    assert_allclose(shares, np.array([0.8, 0.1]) + 0.1 / VOCAB, atol=0.015)


def test_masked_perplexity_and_the_training_loss():
    task, params = random_task("masked_lm", train__mask_rate=0.3)
    held_out = task.held_out_set("dev", stored(*DOCUMENTS))
    expected, first = [], 0
    for ids in DOCUMENTS:
        shown = [1 if first + i in held_out.masked else token for i, token in enumerate(ids)]
        for i in range(0, len(ids), 6):
            fed, wanted = ([BOS, *x[i : i + 6], EOS] for x in (shown, ids))
            expected += nats(alone(task, params, fed), wanted)[np.array(fed) == 1].tolist()
        first += len(ids) + 1
    scores, _ = held_out.evaluate(params)
    assert scores["tokens"] == len(expected) == round(0.3 * 27)
    assert scores["perplexity"] == pytest.approx(np.exp(np.mean(expected)), rel=1e-5)

    train = Sentences.of([[5, 6, 7, 8, 9, EOS]])
    task, _ = random_task("masked_lm", train=train, train__mask_rate=0.3, train__batch_tokens=8)
    batch = first_batch(task)
    tokens, corrupted = batch.source.tokens, jax.jit(task.objective.corrupted)
    fed, slots, chosen = (x[0] for x in corrupted(tokens, tokens > 0, jax.random.key(0)))
    each = nats(alone(task, params, fed[:7]), tokens[0, :7])
    total, count = jax.jit(task.objective.loss)(params, batch)
    assert total == pytest.approx(each[slots[chosen]].sum(), rel=1e-5)
    assert count == task.counted(batch) == 2
