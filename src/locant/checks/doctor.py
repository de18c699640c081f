"""`locant doctor`: checks that this machine's devices compute what they should.

It needs no data and no download. A check that passes returns what it measured, as text.
"""

import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from locant.config.keys import freeze
from locant.config.load import resolve
from locant.config.schema import FIELDS
from locant.data.packing import Cursor
from locant.layers.ops import reference
from locant.layers.ops.attention import dot_products, softmax, weighted_sum
from locant.layers.ops.cross_entropy import summed_cross_entropy
from locant.layers.ops.linear import project
from locant.layers.ops.normalise import normalise
from locant.runs.folder import RunFolder
from locant.system.jax_runtime import Target, best_dtype
from locant.system.terminal import silenced
from locant.tasks.build import dummy_task
from locant.training.devices import DataParallel
from locant.training.optimiser import State, learning_rate
from locant.training.run import train
from locant.training.step import Outcome, Update

# Relative errors. float32 rounds at 6e-8, and TF32, which a GPU would use by default, at 5e-4.
ALLOWED = {"float32": 1e-4, "bfloat16": 0.05}


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def relative_error(found: Any, expected: Any) -> float:
    """|found - expected| / |expected|, with all of a tree's arrays as one vector."""
    a, b = (
        np.concatenate([np.asarray(x, np.float64).ravel() for x in jax.tree.leaves(tree)])
        for tree in (found, expected)
    )
    return float(np.linalg.norm(a - b) / np.linalg.norm(b))


def within(allowed: float, errors: dict[str, float]) -> str:
    """Formats the errors. Raises `Failed` if one is over the limit, or is NaN."""
    listed = ", ".join(f"{name} {error:.1e}" for name, error in errors.items())
    if not all(error <= allowed for error in errors.values()):
        raise Failed(f"relative errors: {listed}, where {allowed:.1e} is allowed")
    return f"relative errors: {listed}"


# Single operations.

_TOKENS, _VOCAB, _WIDTH, _LENGTH = 600, 1000, 64, 32
_TARGETS = np.arange(_TOKENS) * 7 % _VOCAB
_MASK: Any = np.tril(np.ones((2, _LENGTH, _LENGTH), bool))


def _attention(queries: Array, keys: Array, values: Array) -> Array:
    weights = softmax(dot_products(queries, keys), _MASK, values.dtype)
    return weighted_sum(weights.astype(values.dtype), values)


def _plain_attention(queries: Array, keys: Array, values: Array) -> Array:
    weights = reference.softmax(reference.dot_products(queries, keys), _MASK)
    return reference.weighted_sum(weights, values)


def _norm(x: Array, scale: Array) -> Array:
    return normalise(x.astype(jnp.float32), scale.astype(jnp.float32), 1e-6, True, x.dtype.name)


def _loss(hidden: Array, table: Array, smoothing: float = 0.1) -> Array:
    inputs = hidden.astype(jnp.float32), table.astype(jnp.float32), jnp.asarray(_TARGETS)
    return summed_cross_entropy(*inputs, jnp.ones(_TOKENS), smoothing, hidden.dtype.name)


def _plain_loss(hidden: Array, table: Array, smoothing: float = 0.1) -> Array:
    inputs = hidden, table, jnp.asarray(_TARGETS), jnp.ones(_TOKENS)
    return reference.summed_cross_entropy(*inputs, smoothing)


# The tuned operation, the plain formula, and the shapes of their inputs.
KERNELS: dict[str, tuple[Callable[..., Array], Callable[..., Array], list[tuple[int, ...]]]] = {
    "linear": (project, reference.project, [(_TOKENS, _WIDTH), (_WIDTH, 2 * _WIDTH)]),
    "norm": (
        _norm,
        partial(reference.normalise, epsilon=1e-6, centre=True),
        [(2, _LENGTH, _WIDTH), (_WIDTH,)],
    ),
    "attention": (_attention, _plain_attention, [(2, 4, _LENGTH, _WIDTH)] * 3),
    "loss": (_loss, _plain_loss, [(_TOKENS, _WIDTH), (_VOCAB, _WIDTH)]),
}


def kernels(dtype: str) -> str:
    """Compares each tuned operation, and its gradient, with the plain formula."""
    random, errors = np.random.default_rng(0), {}

    def error(tuned: Callable[..., Array], plain: Callable[..., Array], *given: Any) -> float:
        inputs = [jnp.asarray(x, dtype) for x in given]
        upstream = random.normal(size=jax.eval_shape(plain, *inputs).shape)
        found = _value_and_gradients(tuned, Target(dtype), inputs, upstream)
        exact = [x.astype(jnp.float32) for x in inputs]
        expected = _value_and_gradients(plain, Target("float32"), exact, upstream)
        return np.max(list(map(relative_error, found, expected)))

    for name, (tuned, plain, shapes) in KERNELS.items():
        errors[name] = error(tuned, plain, *(random.normal(0, 0.5, shape) for shape in shapes))
    if dtype == "bfloat16":  # near a loss of 0, rounding could swamp p - q
        table = random.choice([-0.5, 0.5], (_VOCAB, _WIDTH))
        tuned, plain = (partial(loss, smoothing=0.0) for loss in (_loss, _plain_loss))
        errors["loss near 0"] = error(tuned, plain, table[_TARGETS], table)
    return within(ALLOWED[dtype], errors)


@partial(jax.jit, static_argnums=(0, 1))
def _value_and_gradients(
    function: Callable[..., Array], target: Target, inputs: list[Array], upstream: Any
) -> tuple[Array, ...]:
    with target.precision():
        value, backward = jax.vjp(function, *inputs)
        return value, *backward(upstream.astype(value.dtype))


# One update of a small model, which must come out the same however it is computed.

_SMALL_MODEL = {
    "data.max_length": 64,
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "model.d_model": 128,
    "model.d_ff": 256,
    "model.heads": 2,
    "model.dropout": 0.0,
    "model.activation": "gelu",  # at ReLU's corner, rounding would switch whole gradients
    "train.batch_tokens": 16 * 64,
}
_TUNED_SCHEMES = "sinusoidal+rotary+shaw+t5+fire"  # these have separate code for accelerators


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
    fused = partial(_update, dtype="bfloat16", kernel="cudnn")
    # This covers both cases: self-attention has a bias, and cross-attention has only a mask.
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


@cache
def _update(
    positions: str = _TUNED_SCHEMES,
    dtype: str = "float32",
    kernel: str = "xla",
    devices: tuple[Any, ...] = (),
    parallel: str = "jit",
    stacked: bool = False,
) -> Result:
    """The first update of training. With `stacked`, that of the second of two vmapped runs."""
    model = {"positions": positions, "dtype": dtype, "attention_kernel": kernel}
    config = freeze(_SMALL_MODEL, {"model": model, "train.parallel": parallel})
    task = dummy_task(config, 512)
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


# Whole runs.

TIMED = "wmt14_en_de_base"
_SHORT_RUN = {
    "data.test": "",
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "model.dropout": 0.1,
    "model.dtype": "float32",  # a GPU sums in no fixed order, which bfloat16 would magnify
    "train.steps": 10,
    "train.warmup_steps": 10,
    "train.adam_epsilon": 1e-4,  # or Adam would turn a rounding error into a full step
    "decode.weights": "latest",
}


def resuming() -> str:
    """Trains, saves and decodes on all devices, in one go and with a stop half way."""
    config = resolve("toy", _SHORT_RUN)
    with TemporaryDirectory() as folder, silenced():
        whole = train(config, Path(folder, "whole"))
        train(resolve(config, {"train.steps": 5}), Path(folder, "resumed"))
        resumed = train(config, Path(folder, "resumed"))
        began = RunFolder(Path(folder, "resumed")).record().produced_by[-1].from_step
    if began != 5:  # starting again would give the same result
        raise Failed(f"the run went on from step {began}, and had saved step 5")
    error = relative_error(resumed["dev"]["perplexity"], whole["dev"]["perplexity"])
    return within(ALLOWED["float32"], {"dev perplexity": error})


def speed() -> str:
    """Times updates on all devices. A CPU takes fewer and smaller ones."""
    on_cpu = jax.default_backend() == "cpu"
    config = resolve(TIMED, {"train.batch_tokens": 512} if on_cpu else {})
    task, steps = dummy_task(config, config.data.vocab_size), 2 if on_cpu else 30
    devices = DataParallel(Update.of(task.objective, config.train), config.train)
    state = devices.place(State.initial(task.objective.init(jax.random.key(0))))
    fed = [devices.feed(batch) for batch, _ in islice(task.batches(Cursor()), 2 + steps)]
    outcomes: list[Outcome] = []
    for step, batch in enumerate(fed, start=1):
        if step == 3:  # the first two compile, and fill the allocator
            jax.block_until_ready(state)
            began, outcomes = time.perf_counter(), []
        state, outcome = devices.step(state, batch, 0, step, learning_rate(config.train, step))
        outcomes.append(outcome)
    jax.block_until_ready(state)
    seconds = time.perf_counter() - began
    losses, tokens, _ = np.array(devices.fetch(outcomes)).T
    if not np.isfinite(losses).all():
        raise Failed(f"{TIMED}'s loss is not finite")
    share = steps * task.step_flops / seconds / devices.peak_flops(task.model.target.dtype)
    return (
        f"{TIMED} trains on {tokens.sum() / seconds:,.0f} target tokens/s, in updates of "
        f"{config.train.batch_tokens:,} tokens with padding: {share:.0%} of the measured peak"
    )


_NVIDIA_DRIVER = Path("/dev/nvidiactl")


class Check(NamedTuple):
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str


def devices() -> str:
    found = jax.local_devices()
    fell_back = found[0].platform == "cpu" and not jax.config.values["jax_platforms"]
    if fell_back and _NVIDIA_DRIVER.exists():
        raise Failed('this machine has a GPU, and JAX cannot use it. Install "jax[cuda12]"')
    return f"{len(found)} x {found[0].device_kind}, in {best_dtype()}, with JAX {jax.__version__}"


CHECKS: dict[str, Callable[[], str]] = {
    "devices": devices,
    "float32": float32_against_the_cpu,
    "bfloat16": bfloat16_against_float32,
    "float32 kernels": partial(kernels, "float32"),
    "bfloat16 kernels": partial(kernels, "bfloat16"),
    "fused attention": fused_attention,
    "several devices": several_devices_against_one,
    "resuming": resuming,
    "speed": speed,
}


def examine() -> Iterator[Check]:
    for name, check in CHECKS.items():
        try:
            yield Check(name, "passed", check())
        except Skipped as reason:
            yield Check(name, "skipped", str(reason))
        except Failed as fault:
            yield Check(name, "failed", str(fault))
        except Exception as error:  # a broken driver can raise anything
            yield Check(name, "failed", f"{type(error).__name__}: {error}")
