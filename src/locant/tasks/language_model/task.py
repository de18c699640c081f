"""Language modelling, scored by window length and by position in the window."""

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
from locant.decoding.continuation import Continuer
from locant.models.base import Params
from locant.nouns import count_of
from locant.tasks.base import HeldOut, Validation
from locant.tasks.metrics import task_scores
from locant.tasks.next_token import NextTokenTask, preceding, windows
from locant.tasks.scoring import perplexity, summed, token_values
from locant.terminal import warn


class LanguageModel(NextTokenTask):
    @staticmethod
    def prepare(config: Config, vocabulary: Any) -> Dataset[Sentences]:
        return documents.prepare(config.data, vocabulary)

    def training_set(self) -> tuple[Sentences, Sentences]:
        cut = windows(self.data.train, self.config.data.max_length)
        return preceding(cut), cut

    def read(self, corpus: str) -> list[Pair]:
        return documents.read(corpus, self.config.data)

    def held_out_set(self, name: str, pairs: Sequence[Pair]) -> "DocumentSet":
        return DocumentSet(self, name, pairs)

    def generate(
        self, params: Params, texts: Sequence[str], lines: range, name: str, max_tokens: int
    ) -> list[str]:
        """Each prompt with its continuation."""
        vocabulary = self.vocabulary
        start = [vocabulary.start] if self.config.decode.start_mark else []
        prompts = [start + ids[:-1] or [vocabulary.start] for ids in vocabulary.encode_all(texts)]
        for line, prompt in zip(lines, prompts, strict=True):
            require_within(self.length_limit, len(prompt), f"{name}, line {line + 1}")
        continuer = Continuer(self.model, vocabulary, self.config.decode, max_tokens, True)
        found = continuer(params, prompts, lines)
        if short := sum(cut and len(ids) < max_tokens for ids, cut in found):
            ended, limit = count_of(short, "texts"), self.length_limit
            warn(f"{name}: {ended} ended early, at the position scheme's {limit:,} tokens.")

        def joined(text: str, prompt: list[int], new: list[int]) -> str:
            # Decoded after its prompt, a continuation keeps the space that it opens with.
            before, after = (vocabulary.decode(ids[len(start) :]) for ids in (prompt, prompt + new))
            return text + after[len(before) :]

        return list(map(joined, texts, prompts, (ids for ids, _ in found)))


class DocumentSet(HeldOut):
    """Held-out documents. Windows do not overlap, so each length predicts every token once."""

    def __init__(self, task: LanguageModel, name: str, pairs: Sequence[Pair]) -> None:
        self.task, self.name, self.pairs = task, name, pairs
        self.lengths = task.config.data.window_lengths
        require_within(task.length_limit, max(self.lengths), "data.eval_lengths")
        self.documents = documents.encode(pairs, task.vocabulary)

    def validate(self, params: Params) -> Validation:
        loss = float(self._nats(params, self.lengths[0]).mean())
        return Validation({"dev_loss": loss, "dev_perplexity": perplexity(loss)}, [-loss])

    def evaluate(self, params: Params) -> tuple[dict[str, Any], list[str]]:
        longest, task = max(self.lengths), self.task
        nats = {length: self._nats(params, length) for length in self.lengths}
        sums = [summed(each, self.documents).tolist() for each in nats.values()]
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
        scores = task_scores(task.config, lines, [""] * len(lines), task.vocabulary.sha256) | {
            "loss": float(nats[self.lengths[0]].mean()),
            "tokens": len(cut.tokens),
            "by_length": {str(n): perplexity(nats[n].mean()) for n in sorted(nats)},
            "by_position": by_position(nats[longest], position),
        }
        return scores, lines

    def _nats(self, params: Params, length: int) -> Float[np.ndarray, " tokens"]:
        cut = windows(self.documents, length)
        return token_values(self.task.objective, params, preceding(cut), cut, length)


def by_position(
    nats: Float[np.ndarray, " tokens"], position: Int[np.ndarray, " tokens"]
) -> list[dict[str, Any]]:
    """The perplexity in bands of positions, from 0, 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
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
