"""Checks that train: a run that stops and resumes, and the base model's speed."""

import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np

from locant.checks.doctor.verdicts import ALLOWED, Failed, relative_error, within
from locant.config.load import resolve
from locant.data.packing import Cursor
from locant.runs.folder import RunFolder
from locant.system.terminal import silenced
from locant.tasks.made_up import made_up_task
from locant.training.devices import DataParallel
from locant.training.optimiser import State
from locant.training.run import train
from locant.training.schedule import learning_rate
from locant.training.step import Outcome, Update

TIMED = "wmt14_en_de_base"
_SHORT_RUN = {
    "data.test": "",
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "model.dropout": 0.1,
    "model.dtype": "float32",  # a GPU sums in no fixed order, which bfloat16 would magnify
    "train.steps": 10,
    "train.warmup_steps": 10,
    "train.adam_epsilon": 1e-4,  # or Adam would make a full step of a gradient that is rounding
    "decode.weights": "latest",
}


def resuming() -> str:
    """Trains, saves and decodes on all devices, in one go and with a stop half way."""
    config = resolve("toy", _SHORT_RUN)
    with TemporaryDirectory() as folder, silenced():
        whole = train(config, Path(folder, "whole"))
        train(resolve(config, {"train.steps": 5}), Path(folder, "resumed"))
        resumed = train(config, Path(folder, "resumed"))
        began = RunFolder(Path(folder, "resumed")).manifest()["produced_by"][-1]["from_step"]
    if began != 5:  # starting again would give the same result
        raise Failed(f"the run went on from step {began}, and had saved step 5")
    error = relative_error(resumed["dev"]["perplexity"], whole["dev"]["perplexity"])
    return within(ALLOWED["float32"], {"dev perplexity": error})


def speed() -> str:
    """Times updates on all devices. A CPU takes fewer and smaller ones."""
    on_cpu = jax.default_backend() == "cpu"
    config = resolve(TIMED, {"train.batch_tokens": 512} if on_cpu else {})
    task, steps = made_up_task(config, config.data.vocab_size), 2 if on_cpu else 30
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
        f"{config.train.batch_tokens:,} slots: {share:.0%} of the measured peak"
    )
