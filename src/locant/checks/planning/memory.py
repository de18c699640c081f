"""A device's memory in training, and what to change if it does not fit."""

import math
import os
from typing import Any, NamedTuple, Self

from locant.checks.planning.cards import Card
from locant.config.schema import Config

SHARE_VARIABLE = "XLA_PYTHON_CLIENT_MEM_FRACTION"
_DEFAULT_SHARE = 0.75  # JAX's
_LARGEST_SHARE = 0.9  # the driver, cuBLAS and NCCL need the rest
_WITH_GRADIENT = 4 / 3  # beside each weight and Adam's two moments


class Memory(NamedTuple):
    state: int  # the weights and the optimiser's state, with the batch
    temporary: int  # gradients and activations

    @classmethod
    def of(cls, analysis: Any) -> Self:
        fresh_outputs = analysis.output_size_in_bytes - analysis.alias_size_in_bytes
        return cls(analysis.argument_size_in_bytes, analysis.temp_size_in_bytes + fresh_outputs)

    @property
    def total(self) -> int:
        return self.state + self.temporary


def usable_bytes(card: Card) -> int:
    """The part of the card's memory that JAX takes."""
    return int(card.memory * float(os.environ.get(SHARE_VARIABLE) or _DEFAULT_SHARE))


def advice(memory: Memory, config: Config, card: Card, devices: int) -> str:
    """The least change that should make it fit, and if possible one that keeps the recipe."""
    train, usable = config.train, usable_bytes(card)
    fixed = min(memory.state * _WITH_GRADIENT, memory.total)
    if memory.total <= _LARGEST_SHARE * card.memory:
        return f"Let JAX take more of the card, with {SHARE_VARIABLE}={_LARGEST_SHARE}."
    if fixed > usable / 2:
        # Shards that take half of a card leave the rest for activations.
        whole = fixed * (devices if train.parallel == "fsdp" else 1)
        enough = max(devices, 2 ** math.ceil(math.log2(2 * whole / usable)))
        return f"Shard the weights, with --config.train.parallel=fsdp on {enough} devices."
    rows = -(-config.batch_rows // devices)
    parts = math.ceil(train.accumulation * (memory.total - fixed) / (usable - fixed))
    if parts <= rows:
        return f"Split each update, with --config.train.accumulation={parts}."
    flags = [f"--config.train.accumulation={rows}"] * (train.accumulation < rows)
    flags += ["--config.model.rematerialise"] * (not config.model.rematerialise)
    if flags:
        return f"Keep fewer activations, with {' '.join(flags)}."
    return "Even one row at a time is too much. Lower data.max_length, or choose a larger card."
