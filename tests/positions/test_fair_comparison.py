"""Changing the scheme changes nothing else."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from locant.positions.base import StackShape
from locant.positions.schemes.absolute import sinusoids
from locant.positions.schemes.shaw import Shaw
from locant.tasks.translation.objective import TranslationObjective, model_inputs
from tests.support.models import logits_of, pack_batch, random_model, random_pairs

ONE_LAYER = {"encoder_layers": 1, "decoder_layers": 1}


def initial_weights(scheme, seed=0):
    model, _ = random_model(positions=scheme, **ONE_LAYER)
    return flatten_dict(TranslationObjective(model).init(jax.random.key(seed)))


def test_shared_weights_start_equal():
    plain, lone, summed = map(initial_weights, ["none", "shaw", "learned+shaw"])
    assert plain.keys() < lone.keys() < summed.keys()
    for smaller in (plain, lone):
        for path, weights in smaller.items():
            np.testing.assert_array_equal(weights, summed[path])
    assert not np.array_equal(plain["embedding",], initial_weights("none", seed=1)["embedding",])


def test_zeroed_tables_equal_no_positions_with_the_same_dropout():
    model, params = random_model(positions="learned+shaw", dropout=0.3, **ONE_LAYER)
    plain, _ = random_model(positions="none", dropout=0.3, **ONE_LAYER)
    zeroed = jax.tree.map_with_path(lambda path, x: x * ("positions" not in str(path)), params)
    batch = pack_batch([random_pairs((6, 7))], 8)

    def dropped(model):
        rngs = {"dropout": jax.random.key(1)}
        return jax.jit(model.apply)({"params": zeroed}, *model_inputs(batch), rngs=rngs)

    np.testing.assert_allclose(dropped(model), dropped(plain), atol=1e-5)
    assert np.abs(dropped(plain) - logits_of(plain, zeroed, batch)).max() > 0.1


def test_random_positions_follow_the_dropout_key_and_disturb_no_mask():
    batch = pack_batch([random_pairs((6, 7))], 8)

    def dropping(scheme, rate):
        options = {"dropout": rate, "encoder_layers": 1, "decoder_layers": 1}
        model, params = random_model(positions=scheme, **options)
        apply = jax.jit(partial(model.apply, {"params": params}, *model_inputs(batch)))
        return lambda seed: apply(rngs={"dropout": jax.random.key(seed)})

    np.testing.assert_allclose(
        dropping("shifted(max_shift=0)", 0.3)(1), dropping("sinusoidal", 0.3)(1), atol=1e-5
    )
    shifted = dropping("shifted", 0.0)
    np.testing.assert_array_equal(shifted(1), shifted(1))
    assert np.abs(shifted(1) - shifted(2)).max() > 0.1


def test_sinusoids_stay_exact_at_long_positions():
    positions = np.arange(256, 1025)
    angles = positions[:, None] / 10000 ** (np.arange(0, 64, 2) / 64)
    waves = sinusoids(jnp.asarray(positions), 64, 10000.0, "split")
    np.testing.assert_allclose(waves, np.hstack([np.sin(angles), np.cos(angles)]), atol=2e-4)


def test_no_scheme_keeps_a_vector_for_each_pair():
    def temporary_bytes(scheme):
        model, params = random_model(
            positions=scheme, d_model=64, encoder_layers=1, decoder_layers=1
        )
        gradient = jax.jit(jax.grad(TranslationObjective(model).loss, has_aux=True))
        compiled = gradient.lower(params, pack_batch([[]], 512)).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    one_vector_for_each_pair = 512 * 512 * 32 * 4
    limit = temporary_bytes("sinusoidal") + one_vector_for_each_pair
    assert temporary_bytes("shaw") < limit
    assert temporary_bytes("fire+transformer_xl") < limit


def test_shaw_sums_many_small_weights_exactly_in_bfloat16():
    shaw = Shaw(StackShape(layers=1, heads=1, d_model=4, d_k=4, d_v=4, causal=False), 0, keys=False)
    weights = jnp.full((1, 1, 1, 1024), 1 / 1024, jnp.bfloat16)
    inputs = jnp.zeros((1, 1, 1, 4), jnp.bfloat16), weights, jnp.zeros((1, 1, 1024), int), 0
    output = shaw.apply({"params": {"value_table": jnp.ones((1, 1, 1, 4))}}, *inputs, method="mix")
    assert (output == 1).all()
