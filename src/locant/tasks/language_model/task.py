"""Language modelling, scored by window length and by position in the window."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from locant.config.schema import Config
from locant.data import documents
from locant.data.corpus import Pair
from locant.data.dataset import Dataset
from locant.data.lengths import require_within
from locant.data.packing import Sentences
from locant.models.base import Params
from locant.tasks.base import Validation
from locant.tasks.kind import Kind
from locant.tasks.metrics import task_scores
from locant.tasks.next_token import DecoderKind, preceding, windows
from locant.tasks.token_values import summed, token_values
from locant.terminal import warn


class DocumentKind(Kind):
    """What the tasks that read running text share."""

    @staticmethod
    def prepare(config: Config, vocabulary: Any) -> Dataset[Sentences]:
        return documents.prepare(config.data, vocabulary)

    def read(self, corpus: str) -> tuple[list[Pair], list[Pair]]:
        pairs = documents.read(corpus, self.config.data)
        return pairs, pairs


class LanguageModel(DocumentKind, DecoderKind):
    def arranged(self, train: Sentences) -> Sentences:
        return windows(train, self.config.data.max_length)

    def held_out(self, name: str, examples: Sequence[Pair]) -> "DocumentSet":
        return DocumentSet(self, name, examples)


class DocumentSet:
    """Windows do not overlap, so every token is predicted once at each length, EOS included."""

    def __init__(self, kind: LanguageModel, name: str, pairs: Sequence[Pair]) -> None:
        self.kind, self.name, self.lengths = kind, name, kind.config.data.window_lengths
        require_within(kind.length_limit, max(self.lengths), "data.eval_lengths")
        self.documents = documents.encode(pairs, kind.vocabulary)

    def validate(self, params: Params) -> Validation:
        loss = float(self._nats(params, self.lengths[0]).mean())
        return Validation({"dev_loss": loss, "dev_perplexity": perplexity(loss)}, merit=[-loss])

    def evaluate(self, params: Params) -> tuple[dict[str, Any], list[str]]:
        longest, kind = max(self.lengths), self.kind
        nats = {length: self._nats(params, length) for length in self.lengths}
        sums = [summed(own, self.documents).tolist() for own in nats.values()]
        counts = zip(np.diff(self.documents.offsets).tolist(), *sums, strict=True)
        lines = ["\t".join(map(repr, document)) for document in counts]
        cut = windows(self.documents, longest)
        position = np.arange(len(cut.tokens)) - np.repeat(cut.offsets[:-1], np.diff(cut.offsets))
        beyond, full = (position >= self.lengths[0]).mean(), 1 - self.lengths[0] / longest
        if beyond < full / 2:
            warn(
                f"{self.name}: the documents are short for windows of {longest:,} tokens. Only "
                f"{beyond:.0%} of the tokens lie past the training length, where full windows "
                f"have {full:.0%}, so the score says little about length."
            )
        scores = task_scores(kind.config, lines, [""] * len(lines), kind.vocabulary.sha256) | {
            "loss": float(nats[self.lengths[0]].mean()),
            "tokens": len(cut.tokens),
            "by_length": {str(n): perplexity(nats[n].mean()) for n in sorted(nats)},
            "by_position": by_position(nats[longest], position),
        }
        return scores, lines

    def _nats(self, params: Params, length: int) -> Float[np.ndarray, " tokens"]:
        cut = windows(self.documents, length)
        return token_values(self.kind.objective, params, preceding(cut), cut, length)


def by_position(
    nats: Float[np.ndarray, " tokens"], position: Int[np.ndarray, " tokens"]
) -> list[dict[str, Any]]:
    """In bands that start at 0, 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    end = int(position.max()) + 1
    starts = {0, 1, *(factor << power for power in range(end.bit_length()) for factor in (2, 3))}
    totals, counts = np.bincount(position, nats), np.bincount(position)
    return [
        {
            "first": first,
            "last": stop - 1,
            "tokens": int(counts[first:stop].sum()),
            "perplexity": perplexity(totals[first:stop].sum() / counts[first:stop].sum()),
        }
        for first, stop in pairwise([*sorted(s for s in starts if s < end), end])
    ]


def perplexity(loss: float) -> float:
    return math.exp(min(loss, 700))  # exp overflows above 709
