"""Language modelling: training on windows of documents, and continuing prompts."""

from collections.abc import Sequence
from typing import Any

from locant.config.schema import Config
from locant.data import documents
from locant.data.corpus import Pair
from locant.data.dataset import Dataset
from locant.data.lengths import require_within
from locant.data.packing import Sentences
from locant.decoding.continuation import Continuer
from locant.models.base import Params
from locant.nouns import count_of
from locant.system.terminal import warn
from locant.tasks.language_model.scoring import DocumentSet
from locant.tasks.next_token import NextTokenTask, preceding, windows


class LanguageModel(NextTokenTask):
    @staticmethod
    def prepare(config: Config, vocabulary: Any) -> Dataset[Sentences]:
        return documents.prepare(config.data, vocabulary)

    def training_set(self) -> tuple[Sentences, Sentences]:
        cut = windows(self.data.train, self.config.data.max_length)
        return preceding(cut), cut

    def read(self, corpus: str) -> list[Pair]:
        return documents.read(corpus, self.config.data)

    def held_out_set(self, name: str, pairs: Sequence[Pair]) -> DocumentSet:
        return DocumentSet(self, name, pairs)

    def input_ids(self, text: str) -> list[int]:
        """A prompt. An empty one is the start mark, whatever `decode.start_mark` says."""
        start, ids = [self.vocabulary.start], self.vocabulary.encode(text)[:-1]
        return start * self.config.decode.start_mark + ids or start

    def generate(
        self, params: Params, texts: Sequence[str], lines: range, name: str, max_tokens: int
    ) -> list[str]:
        """Each prompt with its continuation."""
        vocabulary, prompts = self.vocabulary, list(map(self.input_ids, texts))
        for line, prompt in zip(lines, prompts, strict=True):
            require_within(self.length_limit, len(prompt), f"{name}, line {line + 1}")
        continuer = Continuer(self.model, vocabulary, self.config.decode, max_tokens, True)
        found = continuer(params, prompts, lines)
        if short := sum(cut and len(ids) < max_tokens for ids, cut in found):
            ended, limit = count_of(short, "texts"), self.length_limit
            warn(f"{name}: {ended} ended early, at the position scheme's {limit:,} tokens.")

        def joined(text: str, prompt: list[int], new: list[int]) -> str:
            # Decoded after its prompt, a continuation keeps the space that it opens with.
            skipped = int(self.config.decode.start_mark)
            before, after = (vocabulary.decode(ids[skipped:]) for ids in (prompt, prompt + new))
            return text + after[len(before) :]

        return list(map(joined, texts, prompts, (ids for ids, _ in found)))
