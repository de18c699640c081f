"""A decoder that reads an extract, a separator and then its summary (Liu et al. 2018)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from locant import hosts
from locant.config.schema import Config
from locant.config.wording import search_in_words
from locant.data.corpus import Pair
from locant.data.dataset import Dataset
from locant.data.lengths import shorten
from locant.data.packing import Sentences
from locant.decoding.continuation import Continuer
from locant.files import as_one_line
from locant.models.base import Params
from locant.tasks.base import Validation
from locant.tasks.metrics import metrics_for, task_scores
from locant.tasks.next_token import GIVEN, DecoderKind, preceding
from locant.tasks.summarisation import data as summaries
from locant.tasks.token_values import token_values
from locant.terminal import warn

_FEW_LETTERS = 0.005
Encoded = tuple[Sentences, Sentences]  # the extracts and the summaries, each ending in EOS


class Summarisation(DecoderKind):
    @staticmethod
    def prepare(config: Config, vocabulary: Any) -> Dataset[Encoded]:
        return summaries.prepare(config.data, vocabulary)

    def read(self, corpus: str) -> tuple[list[Pair], list[Pair]]:
        pairs = summaries.read(corpus, self.config.data)
        return pairs, pairs

    def arranged(self, train: Encoded) -> Sentences:
        """The extract's EOS is the separator. Only a held-out summary can be too long."""
        longest = self.config.data.summary_length
        pairs = [
            (given, shorten(ids, longest)) for given, ids in zip(*map(_lists, train), strict=True)
        ]
        extras = [{GIVEN: np.repeat([1, 0], list(map(len, pair)))} for pair in pairs]
        return Sentences.of([given + ids for given, ids in pairs], extras)

    def held_out(self, name: str, examples: Sequence[Pair]) -> "SummarySet":
        return SummarySet(self, name, examples)

    def summarise(
        self, params: Params, extracts: Sentences, lines: Sequence[int], tokens: int
    ) -> list[tuple[str, bool]]:
        """Each summary, and whether it was cut at so many tokens."""
        start, write = self.vocabulary.start, self.vocabulary.decode
        prompts = [[start, *extract[:-1], start] for extract in _lists(extracts)]
        continuer = Continuer(self.model, self.vocabulary, self.config.decode, tokens, False)
        found = continuer(params, prompts, lines)
        return [(as_one_line(write(ids)).replace("\t", " ").strip(), cut) for ids, cut in found]


class SummarySet:
    def __init__(self, kind: Summarisation, name: str, pairs: Sequence[Pair]) -> None:
        self.kind, self.name, self.pairs = kind, name, pairs
        self.encoded = summaries.encode(pairs, kind.vocabulary, kind.config.data)
        letters = [letter for pair in pairs for letter in pair.target if letter.isalpha()]
        if (lost := sum(not letter.isascii() for letter in letters)) > _FEW_LETTERS * len(letters):
            warn(
                f"{name}: ROUGE reads only a to z and digits, so it drops "
                f"{lost / len(letters):.0%} of the references' letters. Do not rely on its scores."
            )

    def validate(self, params: Params) -> Validation:
        loss = self._loss(params)
        return Validation({"dev_loss": loss}, merit=[-loss])

    def evaluate(self, params: Params) -> tuple[dict[str, Any], list[str]]:
        config, references = self.kind.config, [pair.target for pair in self.pairs]
        extracts = _lists(self.encoded[0])

        def own(share: range) -> list[tuple[str, bool]]:
            some = Sentences.of([extracts[i] for i in share])
            return self.kind.summarise(params, some, share, config.data.summary_length)

        texts, cut = zip(*hosts.shared_out(own, len(extracts)), strict=True)
        if any(cut):
            warn(f"{self.name}: {sum(cut):,} summaries were cut at data.summary_length.")
        baselines = {}
        for name, lines in summaries.baselines(self.pairs).items():
            theirs = task_scores(config, lines, references)
            baselines[name] = {metric.name: theirs[metric.name] for metric in metrics_for(config)}
        scores = task_scores(config, texts, references) | {
            "loss": self._loss(params),
            "cut": sum(cut),
            "search": search_in_words(config.model, config.decode),
            "baselines": baselines,
        }
        return scores, list(texts)

    def _loss(self, params: Params) -> float:
        """Nats for each token of the first reference."""
        joined, length = self.kind.arranged(self.encoded), self.kind.config.data.max_length
        nats = token_values(self.kind.objective, params, preceding(joined), joined, length)
        return float(nats[joined.extras[GIVEN] == 0].mean())


def _lists(sentences: Sentences) -> list[list[int]]:
    return [sentences.tokens[start:end].tolist() for start, end in pairwise(sentences.offsets)]
