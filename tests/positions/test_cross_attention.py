"""model.cross_positions: i counts in the target and j in the source, each from 0."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from locant.config.keys import freeze
from locant.errors import InputError
from locant.tasks.model_checks import check_model
from tests.support import naive
from tests.support.models import logits_of, pack_batch, random_model, random_pairs, search

TERMS = {"rotary": {}, "shaw": {"clip": 3}, "t5": {}, "transformer_xl": {}}
MODEL = {"positions": "none", "cross_positions": "rotary+shaw(clip=3)+t5+transformer_xl"}


def test_packed_sentences_equal_the_papers_loops():
    (model, params), pairs = random_model(**MODEL), random_pairs((9, 4), (3, 11))
    expected = [naive.logits(model.config, params, *pair, {}, {}, TERMS) for pair in pairs]
    found = logits_of(model, params, pack_batch([pairs], 16))[0, :15]
    assert_allclose(found, np.concatenate(expected), atol=1e-4)


def test_beam_search_scores_its_output_as_the_full_pass_does():
    (model, params), [(source, _)] = random_model(**MODEL), random_pairs((9, 0))
    found = search(model, params, np.array([source]), np.array([12]), 2.0, 3, 12)
    output = np.trim_zeros(found.tokens[0], "b").tolist()
    log_probs = jax.nn.log_softmax(
        logits_of(model, params, pack_batch([[(source, output)]], 16))[0]
    )
    assert len(output) > 5
    expected = np.asarray(log_probs)[np.arange(len(output)), output].sum()
    assert found.log_probability[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model.cross_positions": "sinusoidal"}, "sinusoidal does not relate .* can: .*shaw"),
        ({"model.cross_positions": "fire"}, "fire does not relate"),  # it reads the target's length
        ({"model.cross_positions": "shaw", "task": "language_model"}, "needs task=translation"),
        ({"model.cross_positions": "shaw", "model.architecture": "lstm"}, "no such part"),
        ({"model.cross_positions": "shaw", "model.attention_kernel": "cudnn"}, "shaw needs them"),
    ],
)
def test_what_has_no_meaning_there_is_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        check_model(freeze(changes))
