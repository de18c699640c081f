"""A label or a number for a text, or for a pair of texts."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from locant.config.schema import Config, ModelConfig
from locant.data.corpus import Pair
from locant.data.dataset import Dataset
from locant.data.lengths import power_of_two, require_within
from locant.data.packing import Batch, Sentences
from locant.data.vocabulary import EOS
from locant.errors import InputError
from locant.models.base import Params
from locant.models.encoder_only import TYPE, TextClassifier
from locant.models.flops import one_stack_flops
from locant.nouns import count_of
from locant.system.terminal import note, warn
from locant.tasks.base import StackInput, Summary, Task
from locant.tasks.classification import data as labelled
from locant.tasks.labels import LabelledSet, Outputs, answers_of
from locant.tasks.objective import Loss, Objective, Step, positions_of
from locant.tasks.scoring import token_values

_LINES = "one text", "two texts with a tab between them"  # by the number of tabs


class LabelObjective(Objective):
    """The loss of each text's label. The target repeats it at every token, a float bit-cast."""

    def loss(
        self, params: Params, batch: Batch, key: PRNGKeyArray | None = None, step: Step = 0
    ) -> Loss:
        source, targets = batch.source, jnp.asarray(batch.target.tokens)
        outputs = self.bound(params, key)(source.tokens, positions_of(source))
        if self.model.outputs == 1:
            targets = jax.lax.bitcast_convert_type(targets, jnp.float32)
        first = (source.segment > 0) & (source.position == 0)
        losses = self.losses(outputs, targets)
        return jnp.where(first, losses, 0).sum(), first.sum()

    def token_values(self, params: Params, batch: Batch) -> Float[Array, "rows length outputs"]:
        return self.bound(params)(batch.source.tokens, positions_of(batch.source))


class Classification(Task):
    shaped_by_corpus = True

    @staticmethod
    def prepare(config: Config, vocabulary: Any) -> Dataset[tuple[Sentences, np.ndarray]]:
        data = config.data
        if data.glue and not data.dev:
            warn(
                "data.dev is empty, so dev is cut from the training set: it is not GLUE's dev set."
            )
        dataset = labelled.prepare(data, vocabulary)
        is_default_best = config.decode.weights == "best" and "decode.weights" in config.unset
        if data.test and "test" not in dataset.texts and is_default_best:
            raise InputError(
                f"{data.test} has no labels, so dev is reported and must not also choose the "
                "checkpoint. Pass --config.data.test=''."
            )
        return dataset

    @staticmethod
    def build_model(config: ModelConfig, vocab_size: int, summary: Summary) -> TextClassifier:
        return TextClassifier(config, vocab_size, len(summary.get("labels", ())) or 1)

    def build_objective(self) -> LabelObjective:
        require_within(self.length_limit, self.config.data.max_length, "data.max_length")
        return LabelObjective(self.model, self.config.train.label_smoothing)

    def training_set(self) -> tuple[Sentences, Sentences]:
        texts, targets = self.data.train
        repeated = np.repeat(targets.view(np.int32), np.diff(texts.offsets))
        return texts, Sentences(repeated, texts.offsets)

    def read(self, corpus: str) -> list[Pair]:
        data = self.config.data
        return labelled.scorable(corpus, labelled.read(corpus, data), self.summary["labels"], data)

    def held_out_set(self, name: str, pairs: Sequence[Pair]) -> LabelledSet:
        labels, (texts, shortened) = self.summary["labels"], self._encoded(pairs, name)
        targets, outputs = labelled.targets(pairs, labels), partial(self._outputs, texts)
        return LabelledSet(self.config, name, labels, pairs, targets, outputs, shortened)

    def predict(self, params: Params, texts: Mapping[int, str], name: str) -> list[str]:
        known = {pair.source.count("\t") for pair in self.data.texts.get("dev", ())} or {0, 1}
        for line, text in texts.items():
            if (tabs := text.strip().count("\t")) not in known:
                wanted = " or ".join(_LINES[n] for n in sorted(known))
                found = count_of(tabs, "tabs")
                raise InputError(f"{name}, line {line + 1} has {found}. This model reads {wanted}.")
        encoded, _ = self._encoded(list(map(_unlabelled, texts.values())), name)
        return answers_of(self._outputs(encoded, params), self.summary["labels"])

    def input_ids(self, text: str) -> list[int]:
        return self._encoded([_unlabelled(text)], "the text")[0].tokens.tolist()

    def stack_inputs(self, *ids: list[int]) -> list[StackInput]:
        """The second text of a pair is what follows the first EOS."""
        [(tokens, _)] = super().stack_inputs(*ids)
        return [(tokens, {TYPE: np.arange(len(tokens)) > [*tokens, EOS].index(EOS)})]

    def _encoded(self, pairs: Sequence[Pair], name: str) -> tuple[Sentences, int]:
        """The texts' tokens, and how many texts were truncated.

        Truncation is part of the model only if training truncated too, as BERT's recipe does.
        An imported classifier has no such record, and reads as much as its positions cover.
        """
        data, limit = self.config.data, sys.maxsize
        if data.truncate or self.summary.get("shortened"):
            limit = data.max_length
        elif "shortened" not in self.summary:
            limit = self.length_limit or limit
        texts, shortened = labelled.encode(pairs, self.vocabulary, replace(data, max_length=limit))
        if shortened:
            note(f"{name}: {count_of(shortened, 'examples')} truncated to {limit:,} tokens.")
        if self.length_limit and texts.longest > self.length_limit:
            raise InputError(
                f"{name}: example {np.diff(texts.offsets).argmax() + 1} has {texts.longest:,} "
                f"tokens, but the position scheme covers only {self.length_limit:,}. Shorten it, "
                "or train with a larger table or with --config.data.truncate=True."
            )
        return texts, shortened

    def _outputs(self, texts: Sentences, params: Params) -> Outputs:
        trained = self.config.data.max_length
        length = trained if texts.longest <= trained else power_of_two(texts.longest)
        values = token_values(self.objective, params, texts, texts, length)
        return values[texts.offsets[:-1]]

    def counted(self, batch: Batch) -> int:
        return int(batch.source.segment.max(axis=1).sum())

    @property
    def step_flops(self) -> int:
        model, length = self.config.model, self.config.data.max_length
        return one_stack_flops(model, model.encoder_layers, self.rows, length, model.d_model**2)


def _unlabelled(line: str) -> Pair:
    return Pair("\t".join(map(str.strip, line.strip().split("\t"))), "")
