"""The training losses of translation, for left-to-right and non-autoregressive models."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from locant.config.schema import TrainConfig
from locant.data.packing import Batch
from locant.data.trees import EXTRAS
from locant.data.vocabulary import BOS, EOS
from locant.layers.ops.cross_entropy import token_cross_entropy
from locant.layers.stack import Memory, StackOutput
from locant.models.architectures import MASK, MAX_DELTA
from locant.models.base import Params, Tokens
from locant.models.encoder_decoder import EncoderDecoder
from locant.positions.base import Positions, attention_mask, sentence_lengths
from locant.positions.microbatch import draw_rows, local_rows
from locant.tasks.base import (
    DUMMY_TEXT,
    DUMMY_TOKENS,
    Loss,
    Objective,
    Scalar,
    Step,
    initial_weights,
    positions_of,
)

Mask = Bool[Array, "batch length"]


@dataclass(frozen=True)
class TranslationObjective(Objective):
    """The cross-entropy of each target token, given the source and the tokens before it.

    The fields are the `train` keys of the same names. They act only in training.
    """

    scheduled_sampling: float = 0.0
    scheduled_sampling_steps: int = 0
    input_noise: float = 0.0
    guided_attention: float = 0.0
    guided_width: float = 0.0

    def init(self, key: PRNGKeyArray) -> Params:
        with_trees = Positions(DUMMY_TOKENS, DUMMY_TOKENS, dict.fromkeys(EXTRAS, DUMMY_TOKENS))
        return initial_weights(self.model, key, (DUMMY_TOKENS, with_trees, *DUMMY_TEXT))

    def loss(
        self, params: Params, batch: Batch, key: PRNGKeyArray | None = None, step: Step = 0
    ) -> Loss:
        model = self.bound(params, key)
        source, source_positions, fed, positions = model_inputs(batch)
        memory, real = model.encode(source, source_positions), positions.segment > 0
        if key is not None:
            fed = self.corrupted(model, fed, positions, memory, key, step)
        decoded = model.decode(fed, positions, memory)
        total = self.word_loss(model, decoded, memory, batch.target.tokens, real)
        if key is not None and self.guided_attention:
            penalty = off_diagonal_attention(decoded, positions, memory, self.guided_width)
            total += self.guided_attention * penalty
        return total, real.sum()

    def corrupted(
        self,
        model: EncoderDecoder,
        tokens: Tokens,
        positions: Positions,
        memory: Memory,
        key: PRNGKeyArray,
        step: Step,
    ) -> Tokens:
        """The decoder's input with some wrong tokens, which counter exposure bias. BOS stays.

        Scheduled sampling takes them from a first pass (Mihaylova and Martins 2019), and input
        noise draws them uniformly from the vocabulary.
        """
        keys, shape = (jax.random.fold_in(key, i) for i in range(2)), tokens.shape
        if self.scheduled_sampling:
            predicted = model.log_probs(model.decode(tokens, positions, memory), memory).argmax(-1)
            steps = self.scheduled_sampling_steps
            share = self.scheduled_sampling * (jnp.minimum(1, step / steps) if steps else 1)
            replaced = draw_rows(jax.random.bernoulli, next(keys), shape, p=share)
            tokens = jnp.where(replaced, _shift_right(predicted, positions), tokens)
        if self.input_noise:
            where, what = jax.random.split(next(keys))
            replaced = draw_rows(jax.random.bernoulli, where, shape, p=self.input_noise)
            noise = draw_rows(
                jax.random.randint, what, shape, minval=EOS + 1, maxval=model.vocab_size
            )
            tokens = jnp.where(replaced & (positions.index > 0), noise, tokens)
        return tokens

    def token_log_probs(self, params: Params, batch: Batch) -> Float[Array, "batch length"]:
        """log P of each target token. A sentence's sum is log P(target | source)."""
        model, targets = self.bound(params), batch.target.tokens
        source, source_positions, fed, positions = model_inputs(batch)
        memory = model.encode(source, source_positions)
        decoded = model.decode(fed, positions, memory)
        return jnp.where(positions.segment > 0, log_probs_of(model, decoded, memory, targets), 0)

    def token_values(self, params: Params, batch: Batch) -> Float[Array, "batch length"]:
        return -self.token_log_probs(params, batch)

    def word_loss(
        self, model: Any, decoded: StackOutput, memory: Memory, targets: Any, counted: Array
    ) -> Scalar:
        if not model.config.copy_source:
            return self.cross_entropy(decoded.output, model.output_table, targets, counted)
        log_probs, e = model.log_probs(decoded, memory), self.smoothing  # copying needs all logits
        if self.custom_loss:
            return jnp.sum(counted * self.losses(log_probs, targets))
        return -jnp.sum(counted * ((1 - e) * _gather(log_probs, targets) + e * log_probs.mean(-1)))


def off_diagonal_attention(
    decoded: StackOutput, positions: Positions, memory: Memory, width: float
) -> Scalar:
    """The guided attention loss of Tachibana et al. (2018), where g is the width.

    Target token t adds sum_n A_tn (1 - exp(-(n/N - t/T)^2 / 2g^2)), with A the mean of all heads.
    """
    target = positions.index / sentence_lengths(positions)
    source = memory.positions.index / sentence_lengths(memory.positions)
    cost = 1 - jnp.exp(-((source[:, None] - target[:, :, None]) ** 2) / (2 * width**2))
    return jnp.where(positions.segment > 0, (decoded.mean_alignment * cost).sum(axis=-1), 0).sum()


def log_probs_of(
    model: Any, decoded: StackOutput, memory: Memory, targets: Any
) -> Float[Array, "batch length"]:
    """log P of the targets, if possible without holding every token's distribution at once."""
    if model.config.copy_source:
        return _gather(model.log_probs(decoded, memory), targets)
    return -token_cross_entropy(decoded.output, model.output_table, targets, model.target.dtype)


def _gather(log_probs: Float[Array, "*tokens choices"], choice: Any) -> Float[Array, "*tokens"]:
    return jnp.take_along_axis(log_probs, choice[..., None], axis=-1)[..., 0]


def model_inputs(batch: Batch) -> tuple[Tokens, Positions, Tokens, Positions]:
    source, target = map(positions_of, batch)
    fed = _shift_right(batch.target.tokens, target)
    return jnp.asarray(batch.source.tokens), source, fed, target


def _shift_right(tokens: Any, positions: Positions) -> Tokens:
    """What the decoder reads: the target shifted right, with BOS at each sentence's start."""
    return jnp.where(positions.index == 0, BOS, jnp.roll(tokens, 1, axis=1))


class MaskedObjective(TranslationObjective):
    """The non-autoregressive loss: that of the masked words, and of the target's length.

    EOS is never masked, so its position holds the loss of the length. With no key every word is
    masked, so the loss is -log P(target | source) of a single pass.
    """

    def loss(
        self, params: Params, batch: Batch, key: PRNGKeyArray | None = None, step: Step = 0
    ) -> Loss:
        model = self.bound(params, key)
        decoded, memory, masked, of_length = _decode_masked(model, batch, key)
        of_words = self.word_loss(model, decoded, memory, batch.target.tokens, masked)
        return of_words - of_length.sum(), jnp.count_nonzero(batch.target.segment)

    def token_log_probs(self, params: Params, batch: Batch) -> Float[Array, "batch length"]:
        model = self.bound(params)
        decoded, memory, masked, of_length = _decode_masked(model, batch, None)
        of_words = log_probs_of(model, decoded, memory, batch.target.tokens)
        return jnp.where(masked, of_words, of_length)


def some_words(words: Mask, positions: Positions, key: PRNGKeyArray) -> Mask:
    """A random choice among each sentence's N words, whose size is uniform from 1 to N."""
    batch, length = words.shape
    draws = local_rows(lambda n: jax.random.uniform(key, (2, n, length)).swapaxes(0, 1), batch)
    order, amount = draws.swapaxes(0, 1)
    same_sentence = attention_mask(positions, positions) & words[:, None]
    rank = (same_sentence & (order[:, None] < order[:, :, None])).sum(axis=-1)
    share = jnp.take_along_axis(amount, positions.segment - 1, axis=1, mode="clip")
    return words & (rank <= share * same_sentence.sum(axis=-1))


def _decode_masked(
    model: Any, batch: Batch, key: PRNGKeyArray | None
) -> tuple[StackOutput, Memory, Mask, Float[Array, "batch length"]]:
    source, source_positions, _, positions = model_inputs(batch)
    memory, by_difference = model.encode_with_lengths(source, source_positions, positions)
    lengths, real = sentence_lengths(positions), positions.segment > 0
    words = real & (positions.index < lengths - 1)
    difference = jnp.clip(lengths - memory.mask(positions).sum(axis=-1), -MAX_DELTA, MAX_DELTA)
    of_length = jnp.where(real & ~words, _gather(by_difference, difference + MAX_DELTA), 0)
    masked = words if key is None else some_words(words, positions, jax.random.fold_in(key, 0))
    decoded = model.decode(jnp.where(masked, MASK, batch.target.tokens), positions, memory)
    return decoded, memory, masked, of_length


def objective_for(model: EncoderDecoder, train: TrainConfig | None = None) -> TranslationObjective:
    """The model's training loss, or without `train` its plain negative log-likelihood."""
    objective = TranslationObjective if model.left_to_right else MaskedObjective
    if train is None:
        return objective(model)
    return objective(
        model,
        train.label_smoothing,
        train.scheduled_sampling,
        train.scheduled_sampling_steps,
        train.input_noise,
        train.guided_attention,
        train.guided_width,
    )
