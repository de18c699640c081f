"""One update of a small model, which must come out the same however it is computed."""

import functools
from typing import Any, NamedTuple, get_args

import jax
import numpy as np

from locant.checks.doctor.verdicts import ALLOWED, Skipped, relative_error, within
from locant.config.keys import freeze
from locant.config.schema import FIELDS
from locant.data.packing import Cursor
from locant.layers.target import best_dtype
from locant.tasks.made_up import made_up_task
from locant.training.devices import DataParallel
from locant.training.optimiser import State
from locant.training.step import Update

_VOCAB = 512
_SETTINGS = {
    "data.max_length": 64,
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "model.d_model": 128,
    "model.d_ff": 256,
    "model.heads": 2,
    "model.dropout": 0.0,  # each device draws its own
    "model.activation": "gelu",  # at ReLU's corner, rounding would switch whole gradients
    "train.batch_tokens": 16 * 64,
}
_EVERY_PATH = "sinusoidal+rotary+shaw+t5+fire"  # these have code of their own for accelerators


class Result(NamedTuple):
    loss: float
    gradient: Any

    def errors(self, expected: "Result") -> dict[str, float]:
        return dict(zip(self._fields, map(relative_error, self, expected), strict=True))

    def error(self, expected: "Result") -> float:
        return float(np.max(list(self.errors(expected).values())))


def float32_against_the_cpu() -> str:
    if jax.default_backend() == "cpu":
        raise Skipped("the device is the CPU")
    try:
        host = jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        raise Skipped("JAX_PLATFORMS leaves out the CPU") from None
    return within(ALLOWED["float32"], _update().errors(_update(devices=(host,))))


def bfloat16_against_float32() -> str:
    return within(ALLOWED["bfloat16"], _update(dtype="bfloat16").errors(_update()))


def fused_attention() -> str:
    if jax.default_backend() != "gpu" or best_dtype() != "bfloat16":
        raise Skipped("cuDNN's kernel needs a GPU from Ampere on")
    fused = functools.partial(_update, dtype="bfloat16", kernel="cudnn")
    # The decoder's own attention has a bias, and that over the source only a mask.
    exact = _update("rotary+t5")
    alone, stacked = (fused("rotary+t5", stacked=stacked) for stacked in (False, True))
    errors = {"one run": alone.error(exact), "seeds at once": stacked.error(exact)}
    return within(ALLOWED["bfloat16"], errors)


def several_devices_against_one() -> str:
    if len(devices := tuple(jax.local_devices())) == 1:
        raise Skipped("there is one device")
    modes = get_args(FIELDS["train.parallel"].type)
    errors = {mode: _update(devices=devices, parallel=mode).error(_update()) for mode in modes}
    return within(ALLOWED["float32"], errors)


@functools.cache
def _update(
    positions: str = _EVERY_PATH,
    dtype: str = "float32",
    kernel: str = "xla",
    devices: tuple[Any, ...] = (),
    parallel: str = "jit",
    stacked: bool = False,
) -> Result:
    """The first update, by training's own step. If `stacked`, that of the second of two runs."""
    model = {"positions": positions, "dtype": dtype, "attention_kernel": kernel}
    config = freeze(_SETTINGS, {"model": model, "train.parallel": parallel})
    task = made_up_task(config, _VOCAB)
    state = State.initial(jax.device_get(task.objective.init(jax.random.key(0))))
    batches, scalars = task.batches(Cursor()), np.array([0, 1, 0])
    batch, _ = next(batches)
    if stacked:
        state, scalars = jax.tree.map(lambda x: np.stack([x, x]), state), np.c_[scalars, scalars]
        batch = jax.tree.map(lambda *x: np.stack(x, axis=1), next(batches)[0], batch)
    update = Update.of(task.objective, config.train, stacked)
    on = DataParallel(update, config.train, devices or jax.local_devices()[:1])
    state, outcome = on.fetch(on.step(on.place(state), on.feed(batch), *scalars))
    # After one step from zero, Adam's first moment is a fixed share of the gradient.
    result = Result(outcome.loss, state.first_moment)
    return jax.tree.map(lambda x: x[1], result) if stacked else result
