"""A label or a number for a text, or for a pair of texts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from locant.config.schema import Config, ModelConfig
from locant.data.corpus import Pair
from locant.data.dataset import Dataset
from locant.data.lengths import require_within
from locant.data.packing import Batch, Cursor, Sentences, training_batches
from locant.data.vocabulary import Tokeniser
from locant.models.base import Params
from locant.models.encoder_only import TextClassifier
from locant.models.flops import one_stack_flops
from locant.tasks.classification import data as labelled
from locant.tasks.kind import Facts, Kind, bound, text_weights
from locant.tasks.labels import LabelledSet, Outputs, label_losses
from locant.tasks.token_values import token_values
from locant.tasks.translation.objective import positions_of
from locant.terminal import warn


@dataclass(frozen=True)
class LabelObjective:
    """A batch's target repeats each text's label under its tokens: a number as its bits."""

    model: TextClassifier
    smoothing: float = 0.0

    def init(self, key: PRNGKeyArray) -> Params:
        return text_weights(self.model, key)

    def loss(
        self, params: Params, batch: Batch, key: PRNGKeyArray | None = None, step: Any = 0
    ) -> tuple[Float[Array, ""], Int[Array, ""]]:
        source, targets = batch.source, jnp.asarray(batch.target.tokens)
        outputs = bound(self.model, params, key)(source.tokens, positions_of(source))
        if self.model.outputs == 1:
            targets = jax.lax.bitcast_convert_type(targets, jnp.float32)
        first = (source.segment > 0) & (source.position == 0)
        losses = label_losses(outputs, targets, self.smoothing)
        return jnp.where(first, losses, 0).sum(), first.sum()

    def token_values(self, params: Params, batch: Batch) -> Float[Array, "rows length outputs"]:
        return bound(self.model, params)(batch.source.tokens, positions_of(batch.source))


class Classification(Kind):
    unit = "examples"

    def __init__(self, config: Config, vocabulary: Tokeniser, facts: Facts) -> None:
        super().__init__(config, vocabulary, facts)
        require_within(self.length_limit, config.data.max_length, "data.max_length")
        self.objective = LabelObjective(self.model, config.train.label_smoothing)

    @staticmethod
    def network(config: ModelConfig, vocab_size: int, facts: Facts) -> TextClassifier:
        return TextClassifier(config, vocab_size, len(facts.get("labels", ())) or 1)

    @staticmethod
    def prepare(config: Config, vocabulary: Any) -> Dataset[tuple[Sentences, np.ndarray]]:
        data = config.data
        if data.glue and not data.dev:
            warn(
                "data.dev is empty, so dev is cut from the training set: it is not GLUE's dev set."
            )
        elif data.glue and not data.test and config.decode.weights == "best":
            warn("dev chooses the checkpoint, which flatters its score. Set decode.weights=latest.")
        return labelled.prepare(data, vocabulary)

    def read(self, corpus: str) -> tuple[list[Pair], list[Pair]]:
        pairs = labelled.read(corpus, self.config.data)
        return pairs, pairs

    def arranged(self, train: tuple[Sentences, np.ndarray]) -> tuple[Sentences, Sentences]:
        texts, targets = train
        repeated = np.repeat(targets.view(np.int32), np.diff(texts.offsets))
        return texts, Sentences(repeated, texts.offsets)

    def held_out(self, name: str, examples: Sequence[Pair]) -> LabelledSet:
        data, labels = self.config.data, self.facts["labels"]
        texts, shortened = labelled.encode(examples, self.vocabulary, data)
        if shortened:
            warn(f"{name}: {shortened:,} examples are over data.max_length, and lose their end.")

        def outputs(params: Params) -> Outputs:
            values = token_values(self.objective, params, texts, texts, data.max_length)
            return values[texts.offsets[:-1]]

        return LabelledSet(
            self.config, labels, examples, labelled.targets(examples, labels), outputs
        )

    def batches(
        self, train: tuple[Sentences, Sentences], start: Cursor, share: range | None
    ) -> Iterator[tuple[Batch, Cursor]]:
        length, seed = self.config.data.max_length, self.config.seed
        return training_batches(*train, self.rows, length, seed, start, share)

    def counted(self, batch: Batch) -> int:
        return int(batch.source.segment.max(axis=1).sum())

    @property
    def step_flops(self) -> int:
        model, length = self.config.model, self.config.data.max_length
        return one_stack_flops(model, model.encoder_layers, self.rows, length, model.d_model**2)
