"""The translation loss: cross-entropy of each target token, given the tokens before it."""

from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from locant.data.packing import Batch
from locant.data.trees import EXTRAS
from locant.data.vocabulary import BOS
from locant.layers.ops.cross_entropy import token_cross_entropy
from locant.layers.stack import Memory, StackOutput
from locant.models.base import Params, Tokens
from locant.models.encoder_decoder import EncoderDecoder
from locant.positions.base import Positions
from locant.tasks.objective import (
    ROW,
    TEXT,
    Loss,
    Objective,
    Scalar,
    Step,
    initial_weights,
    positions_of,
)


class Feeding(Protocol):
    """A change to the tokens that the decoder reads in training. The model is bound."""

    def __call__(
        self,
        model: EncoderDecoder,
        tokens: Tokens,
        positions: Positions,
        memory: Memory,
        key: PRNGKeyArray,
        step: Step,
    ) -> Tokens: ...


class Penalty(Protocol):
    """An addition to the training loss, as a sum over the real target tokens."""

    def __call__(self, decoded: StackOutput, positions: Positions, memory: Memory) -> Scalar: ...


@dataclass(frozen=True)
class TranslationObjective(Objective):
    feedings: tuple[Feeding, ...] = ()
    penalties: tuple[Penalty, ...] = ()

    def init(self, key: PRNGKeyArray) -> Params:
        with_trees = Positions(ROW, ROW, dict.fromkeys(EXTRAS, ROW))
        return initial_weights(self.model, key, (ROW, with_trees, *TEXT))

    def loss(
        self, params: Params, batch: Batch, key: PRNGKeyArray | None = None, step: Step = 0
    ) -> Loss:
        model = self.bound(params, key)
        source, source_positions, fed, positions = model_inputs(batch)
        memory, real = model.encode(source, source_positions), positions.segment > 0
        if key is not None:
            for i, feeding in enumerate(self.feedings):
                fed = feeding(model, fed, positions, memory, jax.random.fold_in(key, i), step)
        decoded = model.decode(fed, positions, memory)
        total = self.word_loss(model, decoded, memory, batch.target.tokens, real)
        if key is not None:
            total += sum(penalty(decoded, positions, memory) for penalty in self.penalties)
        return total, real.sum()

    def token_log_probs(self, params: Params, batch: Batch) -> Float[Array, "rows length"]:
        """log P of each target token. A sentence's sum is log P(target | source)."""
        model, targets = self.bound(params), batch.target.tokens
        source, source_positions, fed, positions = model_inputs(batch)
        memory = model.encode(source, source_positions)
        decoded = model.decode(fed, positions, memory)
        return jnp.where(positions.segment > 0, log_probs_of(model, decoded, memory, targets), 0)

    def token_values(self, params: Params, batch: Batch) -> Float[Array, "rows length"]:
        return -self.token_log_probs(params, batch)

    def word_loss(
        self, model: Any, decoded: StackOutput, memory: Memory, targets: Any, counted: Array
    ) -> Scalar:
        if not model.config.copy_source:
            return self.cross_entropy(decoded.output, model.output_table, targets, counted)
        log_probs, e = model.log_probs(decoded, memory), self.smoothing  # a mixture needs them all
        if self.own_loss:
            return jnp.sum(counted * self.losses(log_probs, targets))
        return -jnp.sum(counted * ((1 - e) * picked(log_probs, targets) + e * log_probs.mean(-1)))


def log_probs_of(
    model: Any, decoded: StackOutput, memory: Memory, targets: Any
) -> Float[Array, "rows length"]:
    """log P of the targets, if possible without holding every slot's distribution at once."""
    if model.config.copy_source:
        return picked(model.log_probs(decoded, memory), targets)
    return -token_cross_entropy(decoded.output, model.output_table, targets, model.target.dtype)


def picked(log_probs: Float[Array, "*slots choices"], choice: Any) -> Float[Array, "*slots"]:
    return jnp.take_along_axis(log_probs, choice[..., None], axis=-1)[..., 0]


def model_inputs(batch: Batch) -> tuple[Tokens, Positions, Tokens, Positions]:
    source, target = map(positions_of, batch)
    return jnp.asarray(batch.source.tokens), source, shifted(batch.target.tokens, target), target


def shifted(tokens: Any, positions: Positions) -> Tokens:
    """What the decoder reads: the target shifted right, with BOS at each sentence's start."""
    return jnp.where(positions.index == 0, BOS, jnp.roll(tokens, 1, axis=1))
