import jax
import numpy as np
import pytest

import locant
from locant.config.load import resolve
from locant.config.schema import TrainConfig
from locant.tasks.translation.evaluation import EvaluationSet
from locant.tasks.translation.objective import objective_for
from locant.training.checkpoints import Checkpoints
from locant.training.devices import DataParallel, drawn_weights, lowered_update
from locant.training.step import State, Update, split_axis
from tests.support.micro import logged
from tests.support.models import pack_batch, random_model, random_pairs

BATCH = pack_batch([[pair] for pair in random_pairs((3, 2), (9, 16), (4, 7), (12, 1), (6, 11))], 16)
ONE_LAYER = {"encoder_layers": 1, "decoder_layers": 1}
# Dropout masks follow the devices, and Adam would blow up rounding in gradients near 0.
STEADY = {"model.dropout": 0.0, "train.adam_epsilon": 1e-4}


def runner(model, devices, stacked=False, **settings):
    train = TrainConfig(adam_epsilon=1e-3, **settings)
    update = Update.of(objective_for(model), train, stacked)
    return DataParallel(update, train, jax.devices()[:devices])


def assert_close(actual, expected, atol):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, atol), actual, expected)


def assert_sliced(tree, devices=4):
    matrices = [x for x in jax.tree.leaves(tree) if x.ndim > 1]
    assert matrices and all(len(x.addressable_shards) == devices for x in matrices)
    assert all(s.data.size * devices == x.size for x in matrices for s in x.addressable_shards)


@pytest.mark.parametrize(
    ("shape", "devices", "axis"),
    [((16, 8), 8, 0), ((37_001, 512), 8, 1), ((512,), 8, None), ((512, 512), 3, None)],
)
def test_a_matrix_is_split_along_its_first_even_side(shape, devices, axis):
    assert split_axis(shape, devices) == axis


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"positions": "learned+t5+fire", "cross_positions": "shaw", "rematerialise": True},
        {"architecture": "lstm", "copy_source": True},
    ],
    ids=["schemes inside remat", "weights inside a scan"],
)
def test_clipped_steps_equal_one_devices(options):
    model, params = random_model(**ONE_LAYER, **options, dropout=0.0)

    def two_steps(run):
        state, fed = run.place(State.initial(params)), run.feed(BATCH)
        for step in (1, 2):
            state, outcome = run.step(state, fed, 0, step, 0.01)
        assert outcome.gradient_norm > 0.1
        return run.fetch((state, outcome))

    sharded = runner(model, 4, parallel="fsdp", clip_norm=0.1)
    assert_close(two_steps(sharded), two_steps(runner(model, 1, clip_norm=0.1)), 1e-5)
    assert sharded._step._cache_size() == 1, "the second step was compiled again"


@pytest.mark.slow
def test_seeds_that_share_a_step_are_sharded_too():
    model, params = random_model(**ONE_LAYER)
    state = jax.tree.map(lambda x: np.stack([x, x / 2]), State.initial(params))
    batch = jax.tree.map(lambda x: np.stack([x, x[::-1]], axis=1), BATCH)
    after = []
    for parallel in ("fsdp", "jit"):
        run = runner(model, 4, stacked=True, parallel=parallel)
        stepped = run.step(run.place(state), run.feed(batch), [0, 1], [1, 1], [0.01, 0.02])
        after.append(run.fetch(stepped))
    assert_close(*after, 1e-5)


def test_a_rematerialised_layer_gathers_its_weights_again_and_no_gradient_is_whole():
    model, params = random_model(**ONE_LAYER, rematerialise=True)
    train = TrainConfig(parallel="fsdp")
    update = Update.of(objective_for(model), train)
    text = lowered_update(update, train, jax.devices(), State.initial(params), BATCH).as_text()
    matrices = sum(x.ndim > 1 for x in jax.tree.leaves(params))
    # The embeddings, and the source's keys and values, are used outside the layers.
    assert text.count("hlo.all_gather") == 2 * matrices - 2
    assert text.count("hlo.reduce_scatter") == matrices


@pytest.mark.slow
def test_sharded_weights_start_as_any_others():
    init = objective_for(random_model(**ONE_LAYER)[0]).init
    drawn = [drawn_weights(init, 3, TrainConfig(parallel=each)) for each in ("fsdp", "jit")]
    assert_close(*drawn, 1e-7)


@pytest.mark.slow
def test_a_run_stays_sliced_and_resumes_in_any_mode(micro, tmp_path, monkeypatch, capsys):
    def train(folder, steps, parallel, devices=4):
        monkeypatch.setattr("locant.system.hosts.devices", lambda: jax.devices()[:devices])
        changes = {"train.steps": steps, "train.parallel": parallel}
        return locant.train(resolve(micro, STEADY, changes), tmp_path / folder)

    def checked(method, seen):
        def check(self, tree, *rest):
            assert_sliced(tree)
            seen.append(method.__name__)
            return method(self, tree, *rest)

        return check

    expected, seen = train("plain", 20, "jit"), []
    train("mixed", 5, "fsdp", devices=3)
    assert "stay whole on every device, because 3 divides" in capsys.readouterr().err
    train("mixed", 10, "jit")
    monkeypatch.setattr(DataParallel, "step", checked(DataParallel.step, seen))
    monkeypatch.setattr(EvaluationSet, "validate", checked(EvaluationSet.validate, seen))
    monkeypatch.setattr(EvaluationSet, "evaluate", checked(EvaluationSet.evaluate, seen))
    results = train("mixed", 20, "fsdp")
    assert seen == ["step"] * 10 + ["validate", "evaluate", "evaluate"]
    assert "stay whole" not in capsys.readouterr().err

    runs = tmp_path / "mixed", tmp_path / "plain"
    assert_close(*(Checkpoints(run / "checkpoints").latest()[0] for run in runs), 2e-4)
    assert logged(runs[0])[-1] == pytest.approx(logged(runs[1])[-1], rel=1e-3)
    assert results["test"]["bleu"] == expected["test"]["bleu"]
    assert len({(run / "translations/test.hypothesis.txt").read_text() for run in runs}) == 1
