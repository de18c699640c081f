import math

import flax.linen as nn
import jax
import numpy as np
import pytest

from locant import ModelConfig, PositionScheme, Transformer, register
from locant.models.encoder_decoder import EncoderDecoder
from locant.tasks.translation.objective import TranslationObjective
from tests.support import naive
from tests.support.models import logits_of, pack_batch, random_model, random_pairs


@pytest.mark.parametrize(
    "options",
    [
        {"norm_placement": "post", "activation": "gelu"},
        {"heads": 5, "d_k": 3, "d_v": 7, "tie_embeddings": False, "activation": "silu"},
        {"norm": "rms", "bias": False, "scale_attention": False, "scale_embeddings": False},
        {"activation": "gelu_tanh", "norm_epsilon": 0.1, "encoder_layers": 1},
    ],
    ids=str,
)
def test_options_equal_the_papers_loops(options):
    model, params = random_model(encoder_positions="shaw", decoder_positions="learned", **options)
    [(source, target)] = pairs = random_pairs((6, 8))
    expected = naive.logits(model.config, params, source, target, {"shaw": {}}, {"learned": {}})
    np.testing.assert_allclose(
        logits_of(model, params, pack_batch([pairs], 8))[0], expected, atol=1e-4
    )


def test_bfloat16_follows_float32():
    batch = pack_batch([random_pairs((6, 8))], 8)
    exact, rounded = (
        logits_of(*random_model(positions="sinusoidal+shaw", dtype=dtype), batch)
        for dtype in ("float32", "bfloat16")
    )
    assert rounded.dtype == np.float32
    assert 1e-4 < np.abs(exact - rounded).max() < 0.1


def test_the_base_model_has_the_papers_shapes():
    model = Transformer(ModelConfig(norm_placement="post"), 37_000)
    shapes = jax.eval_shape(TranslationObjective(model).init, jax.random.key(0))
    attention, feed_forward, norm = 4 * (512 * 512 + 512), 2 * 512 * 2048 + 2048 + 512, 2 * 512
    expected = 37_000 * 512 + 6 * (3 * attention + 2 * feed_forward + 5 * norm)
    assert sum(math.prod(x.shape) for x in jax.tree.leaves(shapes)) == expected == 63_082_496


def test_a_learned_table_is_never_clamped():
    model, params = random_model(positions="learned(max_length=4)")
    assert model.length_limits() == (4, 4)
    assert np.isnan(logits_of(model, params, pack_batch([random_pairs((5, 3))], 5))).all()


def test_the_plain_model_is_the_public_one_without_its_variants():
    (model, params), batch = random_model(), pack_batch([random_pairs((6, 8))], 8)
    plain = EncoderDecoder(model.config, model.vocab_size)
    np.testing.assert_array_equal(logits_of(plain, params, batch), logits_of(model, params, batch))


def test_a_scheme_may_make_weights_inside_a_rematerialised_block(scratch_registry):
    @register("dense")
    class Dense(PositionScheme):
        def setup(self):
            self.dense = nn.Dense(1)

        def score(self, logits, queries, keys, relation, layer):
            return logits + self.dense(keys).mT

    batch = pack_batch([random_pairs((6, 8))], 8)
    plain, saving = (
        logits_of(*random_model(positions="dense", rematerialise=on), batch) for on in (False, True)
    )
    np.testing.assert_allclose(saving, plain, atol=1e-5)


def test_the_dtype_may_be_given_as_a_type():
    assert ModelConfig(dtype=jax.numpy.bfloat16) == ModelConfig(dtype="bfloat16")
