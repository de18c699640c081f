"""The non-autoregressive loss: the target's length, and its masked tokens given the others."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from locant.data.packing import Batch
from locant.layers.stack import Memory, StackOutput
from locant.models.architectures import MASK, REACH
from locant.models.base import Params
from locant.positions.base import Positions, attention_mask, sentence_lengths
from locant.positions.microbatch import local_rows
from locant.tasks.objective import Loss, Step
from locant.tasks.translation.objective import (
    TranslationObjective,
    log_probs_of,
    model_inputs,
    picked,
)

Slots = Bool[Array, "rows length"]


class MaskedObjective(TranslationObjective):
    """The loss of the masked words. EOS is always shown, and the length's loss takes its slot.

    With no key every word is masked, so the loss is -log P(target | source) of a single pass.
    """

    def loss(
        self, params: Params, batch: Batch, key: PRNGKeyArray | None = None, step: Step = 0
    ) -> Loss:
        model = self.bound(params, key)
        decoded, memory, masked, of_length = _fill(model, batch, key)
        of_words = self.word_loss(model, decoded, memory, batch.target.tokens, masked)
        return of_words - of_length.sum(), jnp.count_nonzero(batch.target.segment)

    def token_log_probs(self, params: Params, batch: Batch) -> Float[Array, "rows length"]:
        model = self.bound(params)
        decoded, memory, masked, of_length = _fill(model, batch, None)
        of_words = log_probs_of(model, decoded, memory, batch.target.tokens)
        return jnp.where(masked, of_words, of_length)


def some_words(words: Slots, positions: Positions, key: PRNGKeyArray) -> Slots:
    """A random choice among each sentence's N words, whose size is drawn evenly from 1 to N."""
    rows, length = words.shape
    draws = local_rows(lambda n: jax.random.uniform(key, (2, n, length)).swapaxes(0, 1), rows)
    order, amount = draws.swapaxes(0, 1)
    peers = attention_mask(positions, positions) & words[:, None]
    rank = (peers & (order[:, None] < order[:, :, None])).sum(axis=-1)
    share = jnp.take_along_axis(amount, positions.segment - 1, axis=1, mode="clip")
    return words & (rank <= share * peers.sum(axis=-1))


def _fill(
    model: Any, batch: Batch, key: PRNGKeyArray | None
) -> tuple[StackOutput, Memory, Slots, Float[Array, "rows length"]]:
    source, source_positions, _, positions = model_inputs(batch)
    memory, by_difference = model.encode_with_lengths(source, source_positions, positions)
    lengths, real = sentence_lengths(positions), positions.segment > 0
    words = real & (positions.index < lengths - 1)
    difference = jnp.clip(lengths - memory.mask(positions).sum(axis=-1), -REACH, REACH)
    of_length = jnp.where(real & ~words, picked(by_difference, difference + REACH), 0)
    masked = words if key is None else some_words(words, positions, jax.random.fold_in(key, 0))
    decoded = model.decode(jnp.where(masked, MASK, batch.target.tokens), positions, memory)
    return decoded, memory, masked, of_length
