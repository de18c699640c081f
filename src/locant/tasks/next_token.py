"""The loss of a decoder-only model: cross-entropy of each token, given those before it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from locant.config.schema import Config, ModelConfig
from locant.data.lengths import require_within
from locant.data.packing import Batch, Cursor, Sentences, training_batches
from locant.data.vocabulary import EOS, Tokeniser
from locant.layers.ops.cross_entropy import summed_cross_entropy, token_cross_entropy
from locant.layers.stack import Stream
from locant.models.base import Params
from locant.models.decoder_only import DecoderOnly
from locant.models.flops import one_stack_flops
from locant.tasks.kind import Facts, Kind, bound, text_weights
from locant.tasks.translation.objective import positions_of

GIVEN = "given"  # in a target's extras: 1 for the input that a summary follows


@dataclass(frozen=True)
class NextTokenObjective:
    model: DecoderOnly
    start: int
    smoothing: float = 0.0
    input_loss: float = 1.0

    def init(self, key: PRNGKeyArray) -> Params:
        return text_weights(self.model, key)

    def loss(
        self, params: Params, batch: Batch, key: PRNGKeyArray | None = None, step: Any = 0
    ) -> tuple[Float[Array, ""], Int[Array, ""]]:
        model, target = bound(self.model, params, key), batch.target
        is_input = target.extras.get(GIVEN, 0)
        weights = jnp.where(is_input, self.input_loss, 1.0) * (target.segment > 0)
        total = summed_cross_entropy(
            self._hidden(model, batch).reshape(weights.size, -1),
            model.output_table,
            jnp.ravel(target.tokens),
            weights.ravel(),
            self.smoothing,
            model.target.dtype,
        )
        return total, (weights > 0).sum()

    def token_values(self, params: Params, batch: Batch) -> Float[Array, "rows length"]:
        """-log P of each token."""
        model = bound(self.model, params)
        hidden, dtype = self._hidden(model, batch), model.target.dtype
        return token_cross_entropy(hidden, model.output_table, batch.target.tokens, dtype)

    def _hidden(self, model: Any, batch: Batch) -> Stream:
        """After the end of one text, the model reads the start of the next."""
        fed = jnp.where(batch.source.tokens == EOS, self.start, batch.source.tokens)
        return model.decode(fed, positions_of(batch.source)).output


def preceding(target: Sentences) -> Sentences:
    """The token before each, with no copy. Before the very first, index -1 finds the last EOS."""
    return Sentences(target.tokens, target.offsets - 1)


def windows(documents: Sentences, length: int) -> Sentences:
    """Each document cut into stretches of `length` tokens, and what is left."""
    starts, ends = documents.offsets[:-1], documents.offsets[1:]
    counts = -(-(ends - starts) // length)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    offsets = np.append(np.repeat(starts, counts) + within * length, ends[-1])
    return documents._replace(offsets=offsets)


class DecoderKind(Kind):
    """What language modelling and summarisation share. `arranged` gives the targets."""

    def __init__(self, config: Config, vocabulary: Tokeniser, facts: Facts) -> None:
        super().__init__(config, vocabulary, facts)
        require_within(self.length_limit, config.data.max_length, "data.max_length")
        how = config.train.label_smoothing, config.train.input_loss
        self.objective = NextTokenObjective(self.model, vocabulary.start, *how)

    @staticmethod
    def network(config: ModelConfig, vocab_size: int, facts: Facts) -> DecoderOnly:
        return DecoderOnly(config, vocab_size)

    def batches(
        self, train: Sentences, start: Cursor, share: range | None
    ) -> Iterator[tuple[Batch, Cursor]]:
        length, seed = self.config.data.max_length, self.config.seed
        return training_batches(preceding(train), train, self.rows, length, seed, start, share)

    def counted(self, batch: Batch) -> int:
        given = 0 if self.config.train.input_loss else np.sum(batch.target.extras.get(GIVEN, 0))
        return int(np.count_nonzero(batch.target.segment) - given)

    @property
    def step_flops(self) -> int:
        model = self.config.model
        head = model.d_model * len(self.vocabulary)
        return one_stack_flops(
            model, model.decoder_layers, self.rows, self.config.data.max_length, head
        )
