"""The loss of a decoder-only model: cross-entropy of each token, given those before it."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from locant.config.schema import ModelConfig
from locant.data.lengths import require_within
from locant.data.packing import Batch, Sentences, counting
from locant.data.vocabulary import EOS
from locant.layers.ops.cross_entropy import token_cross_entropy
from locant.layers.stack import Stream
from locant.models.base import Params
from locant.models.decoder_only import DecoderOnly
from locant.tasks.base import Loss, Objective, Step, Summary, Task, positions_of

GIVEN = "given"  # in a target's extras: 1 for a token of the prompt, 0 for one of the answer


@dataclass(frozen=True, kw_only=True)
class NextTokenObjective(Objective):
    start: int  # the BOS token
    input_loss: float = 1.0
    has_separator: bool = False  # an EOS token stands between each prompt and its answer

    def loss(
        self, params: Params, batch: Batch, key: PRNGKeyArray | None = None, step: Step = 0
    ) -> Loss:
        model, target = self.bound(params, key), batch.target
        is_input = target.extras.get(GIVEN, 0)
        weights = jnp.where(is_input, self.input_loss, 1.0) * (target.segment > 0)
        hidden, table = self._hidden(model, batch), model.output_table
        return self.cross_entropy(hidden, table, target.tokens, weights), (weights > 0).sum()

    def token_values(self, params: Params, batch: Batch) -> Float[Array, "rows length"]:
        """-log P of each token."""
        model = self.bound(params)
        hidden, dtype = self._hidden(model, batch), model.target.dtype
        return token_cross_entropy(hidden, model.output_table, batch.target.tokens, dtype)

    def _hidden(self, model: Any, batch: Batch) -> Stream:
        """The decoder's output. It reads BOS in place of the EOS before a text or an answer.

        An EOS token that a text spells out, as a chat does after each message, is read as itself.
        """
        source, opens = batch.source, batch.source.position == 0
        if self.has_separator and (given := batch.target.extras.get(GIVEN)) is not None:
            opens |= jnp.roll(given, 1, axis=-1) > given
        fed = jnp.where(opens & (source.tokens == EOS), self.start, source.tokens)
        return model.decode(fed, positions_of(source)).output


def preceding(target: Sentences) -> Sentences:
    """The texts shifted right by a token, with no copy. Index -1 wraps round to an EOS."""
    return Sentences(target.tokens, target.offsets - 1)


def windows(documents: Sentences, length: int) -> Sentences:
    """Cuts each document into windows of `length` tokens. Its last window may be shorter."""
    starts, ends = documents.offsets[:-1], documents.offsets[1:]
    counts = -(-(ends - starts) // length)
    within = counting(counts)
    offsets = np.append(np.repeat(starts, counts) + within * length, ends[-1])
    return documents._replace(offsets=offsets)


class NextTokenTask(Task):
    """A task for a decoder alone: it predicts each next token."""

    @staticmethod
    def build_model(config: ModelConfig, vocab_size: int, summary: Summary) -> DecoderOnly:
        return DecoderOnly(config, vocab_size)

    def build_objective(self) -> NextTokenObjective:
        require_within(self.length_limit, self.length, "data.max_length")
        return NextTokenObjective(
            self.model,
            self.config.train.label_smoothing,
            start=self.vocabulary.bos_id,
            input_loss=self.input_loss,
            has_separator=self.has_separator,
        )

    @property
    def has_separator(self) -> bool:
        """Whether BOS stands between each prompt and its answer. The data hold EOS there."""
        return False

    @property
    def input_loss(self) -> float:
        """The weight of the prompt's tokens in the loss."""
        return self.config.train.input_loss

    def counted(self, batch: Batch) -> int:
        given = 0 if self.input_loss else np.sum(batch.target.extras.get(GIVEN, 0))
        return super().counted(batch) - int(given)
