import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.core.meta import unbox

from locant.config.keys import freeze
from locant.config.schema import ModelConfig, TrainConfig
from locant.data.packing import Cursor
from locant.layers.ops.dropout import keep_mask
from locant.models.base import Model
from locant.positions.base import PositionScheme
from locant.positions.microbatch import microbatch
from locant.tasks.build import dummy_task
from locant.tasks.translation.objective import TranslationObjective, model_inputs
from locant.training.devices import DataParallel
from locant.training.optimiser import learning_rate
from locant.training.step import State, Update
from tests.support.models import VOCAB, pack_batch, random_model, random_pairs

MODEL, PARAMS = random_model(
    positions="learned+shaw", encoder_layers=1, decoder_layers=1, dropout=0.0
)
OBJECTIVE = TranslationObjective(MODEL, smoothing=0.1)
# Five rows divide among no number of devices here, and their token counts differ widely.
BATCH = pack_batch([[pair] for pair in random_pairs((3, 2), (9, 50), (4, 7), (20, 1), (6, 30))], 50)


@jax.jit
@jax.value_and_grad
def plain_gradient(params):
    logits = MODEL.apply({"params": params}, *model_inputs(BATCH))
    labels = optax.smooth_labels(jax.nn.one_hot(BATCH.target.tokens, VOCAB), 0.1)
    return optax.softmax_cross_entropy(logits, labels).mean(where=BATCH.target.segment > 0)


def runner(objective, devices, **settings):
    train = TrainConfig(**settings)
    return DataParallel(Update.of(objective, train), train, jax.devices()[:devices])


def assert_trees_close(actual, expected, atol):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 0, atol), actual, expected)


@pytest.mark.parametrize(
    ("devices", "parallel", "accumulation"),
    [(1, "jit", 1), (4, "jit", 1), (4, "pmap", 1), (1, "jit", 3), (2, "pmap", 2), (4, "fsdp", 2)],
)
def test_every_layout_gives_the_gradient_of_the_token_mean(devices, parallel, accumulation):
    # With beta1 = 0, Adam's first moment is the gradient itself.
    run = runner(OBJECTIVE, devices, parallel=parallel, accumulation=accumulation, adam_beta1=0.0)
    assert len(run.devices) == devices
    before = run.place(State.initial(PARAMS))
    state, outcome = run.fetch(run.step(before, run.feed(BATCH), 0, 1, 0.01))
    loss, gradient = plain_gradient(PARAMS)
    assert outcome.tokens == 90 and outcome.loss == pytest.approx(float(loss), rel=1e-5)
    assert_trees_close(state.first_moment, gradient, atol=2e-6)
    assert all(x.is_deleted() for x in jax.tree.leaves(before)), "the state is not donated"


def test_steps_equal_optax_with_clipping():
    # A large epsilon, or Adam would blow up the rounding noise in gradients that should be 0.
    run = runner(OBJECTIVE, 1, clip_norm=0.5, adam_epsilon=1e-3)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(0.01, 0.9, 0.98, 1e-3))

    @jax.jit
    def plain_step(params, moments):
        updates, moments = optimizer.update(plain_gradient(params)[1], moments)
        return optax.apply_updates(params, updates), moments

    state, params, moments = run.place(State.initial(PARAMS)), PARAMS, optimizer.init(PARAMS)
    for step in (1, 2, 3):
        state, outcome = run.step(state, run.feed(BATCH), 0, step, 0.01)
        params, moments = plain_step(params, moments)
        assert outcome.gradient_norm > 0.5
    assert_trees_close(run.fetch(state).params, params, atol=1e-5)


NOISY = {
    "shifted": {
        "model.positions": "shifted",
        "model.attention_dropout": 0.2,
        "train.input_noise": 0.3,
    },
    "randomised": {"model.positions": "randomised+abacus", "train.scheduled_sampling": 0.5},
    "lstm": {"model.architecture": "lstm"},
    "masked_lm": {"task": "masked_lm"},
    "blocks": {
        "task": "language_model",
        "model.positions": "shifted",
        "model.attention_dropout": 0.2,
        "model.attention_block": 1,
        "model.rematerialise": True,
    },
}


@pytest.mark.parametrize(
    "name", ["shifted", *(pytest.param(x, marks=pytest.mark.slow) for x in [*NOISY][1:])]
)
def test_random_draws_do_not_depend_on_devices_or_accumulation(name):
    sizes = {"d_model": 8, "d_ff": 8, "heads": 2, "encoder_layers": 1, "decoder_layers": 1}
    data = {"data.max_length": 12, "train.batch_tokens": 7 * 12}
    task = dummy_task(freeze({"model": sizes | {"dropout": 0.3}}, data, NOISY[name]), 16)
    state, (batch, _) = (
        State.initial(task.objective.init(jax.random.key(0))),
        next(task.batches(Cursor())),
    )

    def loss(devices, accumulation):
        run = runner(task.objective, devices, accumulation=accumulation)
        return run.fetch(run.step(run.place(state), run.feed(batch), 0, 1, 0.1)[1]).loss

    assert loss(2, 2) == pytest.approx(loss(1, 1), rel=1e-5)


@dataclasses.dataclass(frozen=True)
class MaskProbe:
    """Row r of its gradient is the dropout mask of whichever share got the number r."""

    model = Model(ModelConfig())

    def loss(self, params, batch, key, step):
        return (unbox(params["w"])[batch[0]] * keep_mask(key, (65536,), 0.5)).sum(), jnp.int32(1)


@pytest.mark.parametrize("parallel", ["jit", "pmap", "fsdp"])
def test_dropout_is_independent_across_devices_microbatches_steps_and_seeds(parallel):
    run = runner(MaskProbe(), 4, parallel=parallel, accumulation=2, adam_beta1=0.0)

    def masks(seed, step):
        state = run.place(State.initial({"w": np.zeros((8, 65536), np.float32)}))
        fed = run.feed(np.arange(8))
        return run.fetch(run.step(state, fed, seed, step, 0.1)[0]).first_moment["w"]

    correlations = np.corrcoef(np.vstack([masks(0, 1), masks(0, 2), masks(1, 1)]))
    assert np.abs(correlations - np.eye(24)).max() < 5 / 256
    np.testing.assert_array_equal(masks(0, 1), masks(0, 1))


def test_the_default_schedule_is_the_papers():
    train = TrainConfig(learning_rate=(512 * 4000) ** -0.5)
    for step in (1, 100, 4000, 4001, 100_000):
        expected = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
        assert learning_rate(train, step) == pytest.approx(expected)


@pytest.mark.parametrize(("schedule", "a_quarter_in"), [("linear", 0.75), ("cosine", 0.853553)])
def test_decay_runs_from_the_peak_to_zero(schedule, a_quarter_in):
    train = TrainConfig(learning_rate=1.0, schedule=schedule, warmup_steps=10, steps=109)
    rates = [learning_rate(train, step) for step in (5, 10, 35, 60, 110)]
    assert rates == pytest.approx([0.5, 1, a_quarter_in, 0.5, 0], abs=1e-6)
    assert learning_rate(dataclasses.replace(train, steps=2), 2) == pytest.approx(0.2)


def test_warm_up_stable_decay():
    train = TrainConfig(
        learning_rate=1.0,
        schedule="warmup_stable_decay",
        warmup_steps=10,
        steps=95,
        decay_share=0.2,
    )
    rates = [learning_rate(train, step) for step in (5, 10, 76, 77, 86, 95)]
    assert rates == pytest.approx([0.5, 1, 1, 0.95, 0.5, 0.05])
    assert learning_rate(dataclasses.replace(train, decay_share=0.0), 95) == 1
    assert learning_rate(dataclasses.replace(train, decay_share=1.0), 53) == pytest.approx(0.5)


def test_a_plug_in_can_draw_the_same_rows_in_any_microbatch():
    def draw(rows):
        return PositionScheme.draw_rows(jax.random.uniform, jax.random.key(0), (rows, 3))

    whole = draw(4)
    with microbatch(1, 2):
        np.testing.assert_array_equal(draw(2), whole[2:])
