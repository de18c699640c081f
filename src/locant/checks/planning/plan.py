"""Compiles a config's update for some cards, and reads its cost from the program."""

from dataclasses import dataclass

import jax

from locant.checks.planning.cards import Card
from locant.checks.planning.compiler import absent_devices
from locant.checks.planning.memory import Memory, advice, usable_bytes
from locant.checks.planning.traffic import Traffic, count
from locant.config.keys import freeze
from locant.config.limits import too_large
from locant.config.schema import Config
from locant.data.packing import Cursor
from locant.errors import InputError
from locant.system.terminal import note
from locant.tasks.made_up import made_up_task
from locant.tasks.model_checks import check_model
from locant.training.devices import lowered_update
from locant.training.optimiser import State
from locant.training.start import inherited_vocabulary
from locant.training.step import Update

_MOST_DEVICES = 4096


@dataclass(frozen=True)
class Plan:
    """What a run takes. Memory and traffic are one device's, and traffic and FLOPs one update's."""

    config: Config
    card: Card
    devices: int
    parameters: int
    flops: int
    memory: Memory
    traffic: Traffic

    @property
    def fits(self) -> bool:
        return self.memory.total <= usable_bytes(self.card)

    @property
    def advice(self) -> str:
        return "" if self.fits else advice(self.memory, self.config, self.card, self.devices)

    @property
    def seconds(self) -> dict[str, float]:
        """The least time for an update, by each of the card's two limits."""
        peak = self.devices * self.card.peak_flops(self.config.model.dtype)
        return {
            "arithmetic": self.flops / peak,
            "memory traffic": self.traffic.bytes_moved / self.card.bandwidth,
        }

    @property
    def hours(self) -> float:
        return self.config.train.steps * max(self.seconds.values()) / 3600


class Planner:
    """Plans for so many of one card. Make it before anything else asks JAX for a device."""

    def __init__(self, card: Card, devices: int) -> None:
        if devices > _MOST_DEVICES:
            raise too_large("--devices", devices, f"which is over its limit of {_MOST_DEVICES:,}")
        self.card, self.devices = card, absent_devices(card, devices)

    def plan(self, config: Config, vocab_size: int = 0) -> Plan:
        """With no `vocab_size`, it is that of the run that the config starts from, or its own."""
        if config.model.attention_kernel == "cudnn":
            raise InputError(
                "cuDNN's kernel compiles only where the card is. Plan with "
                "--config.model.attention_kernel=xla."
            )
        check_model(config)
        if config.model.dtype == "auto":
            config = freeze(config, {"model.dtype": "bfloat16"})
        vocab_size = vocab_size or len(inherited_vocabulary(config) or ()) or config.data.vocab_size
        task = made_up_task(config, vocab_size)
        weights = jax.eval_shape(lambda: task.objective.init(jax.random.key(0)))
        update, (batch, _) = Update.of(task.objective, config.train), next(task.batches(Cursor()))
        note(f"Compiling for {len(self.devices):,} x {self.card.name}. It can take some minutes.")
        lowered = lowered_update(update, config.train, self.devices, State(*[weights] * 3), batch)
        compiled = lowered.compile()
        return Plan(
            config,
            self.card,
            devices=len(self.devices),
            parameters=sum(weight.size for weight in jax.tree.leaves(weights)),
            flops=task.step_flops,
            memory=Memory.of(compiled.memory_analysis()),
            traffic=count(compiled.as_text() or ""),
        )
