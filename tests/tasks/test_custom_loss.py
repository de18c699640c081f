from dataclasses import replace

import jax
import numpy as np
import optax
import pytest

import locant
from locant.config.load import resolve
from locant.data.packing import Cursor
from locant.errors import InputError
from locant.plugins import loading
from locant.plugins.registry import PLUGINS
from locant.tasks.build import build_task
from tests.support.micro import logged
from tests.support.models import randomised
from tests.tasks.support import config_of

pytestmark = pytest.mark.usefixtures("scratch_registry")

PLUGIN = """
import optax
import locant

@locant.register_loss("doubled")
def doubled(logits, labels):
    return 2 * optax.softmax_cross_entropy(logits, labels)
"""


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    loading.load(str(tmp_path / "mine.py"))
    return tmp_path / "mine.py"


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["translation", "copying", "masked_lm", "classification", "images"]
)
def test_it_takes_the_place_of_smoothed_cross_entropy(micro, plugin, kind, tmp_path):
    if kind in ("translation", "copying"):
        config = resolve(micro, {"train.loss": "doubled", "model.copy_source": kind == "copying"})
    elif kind == "classification":
        (tmp_path / "a.tsv").write_text("text\tlabel\n" + "the dog\tyes\na cat\tno\n" * 9)
        files = {f"data__{split}": str(tmp_path / "a.tsv") for split in ("train", "dev")}
        config = config_of(kind, train__loss="doubled", **files)
    else:
        config = config_of(kind, train__loss="doubled")
    config = resolve(config, {"train.label_smoothing": 0.1})
    task = build_task(config)
    params = randomised(jax.eval_shape(task.objective.init, jax.random.key(0)))
    batch = next(task.batches(Cursor()))[0]
    objectives = task.objective, replace(task.objective, custom_loss=None)
    own, plain = (jax.jit(each.loss)(params, batch)[0] for each in objectives)
    np.testing.assert_allclose(own, 2 * plain, rtol=1e-5)


@pytest.mark.slow
def test_a_run_trains_with_it_and_is_used_without_it(micro, plugin, finished_run, command):
    run = plugin.with_name("run")
    train = "train", "--config", micro, "--workdir", run, "--config.train.loss=doubled"
    assert command(*train, "--config.train.steps=1")[0] == 0
    assert logged(run)[0]["loss"] == pytest.approx(2 * logged(finished_run)[0]["loss"], rel=1e-5)
    assert logged(run)[0]["dev_loss"] < 1.2 * logged(finished_run)[0]["loss"]

    PLUGINS.clear()
    assert command("evaluate", run)[0] == 0
    plugin.write_text(PLUGIN.replace("2 *", "3 *"))
    status, _, errors = command(*train, "--plugin", plugin)
    assert status == 2 and "the code of the loss 'doubled' has changed" in errors


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (None, "not registered. Add --plugin"),
        (lambda *given: optax.softmax_cross_entropy(*given).mean(), "a value for each token"),
        (lambda logits: logits, "failed: TypeError"),
    ],
)
def test_a_faulty_loss_is_refused_before_training(micro, tmp_path, function, message):
    if function:
        locant.register_loss("mine")(function)
    with pytest.raises(InputError, match=message):
        locant.train(resolve(micro, {"train.loss": "mine"}), tmp_path / "run")
    assert not (tmp_path / "run").exists()
