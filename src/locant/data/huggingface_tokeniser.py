"""The vocabulary of an imported model, which the tokenizers library runs."""

import hashlib
import json
from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Int

from locant.data.vocabulary import (
    BOS,
    EOS,
    PAD,
    UNKNOWN,
    LostCharacters,
    SymbolVocabulary,
    Tokeniser,
    Vocabulary,
)
from locant.system.terminal import warn


class PublishedVocabulary:
    """A published tokeniser, whose end mark changes ids with the token that has the id EOS."""

    spells_all = True  # as far as UNKNOWN goes, which is an ordinary id here

    def __init__(self, model: bytes) -> None:
        import tokenizers

        self.model, self.sha256 = model, hashlib.sha256(model).hexdigest()
        stored = json.loads(model)
        self._theirs = tokenizers.Tokenizer.from_str(json.dumps(stored["tokenizer"]))
        self._theirs.no_padding()
        self._theirs.no_truncation()
        self._theirs.encode_special_tokens = True  # or a text could spell a mark
        # The exchange is its own inverse, so this maps either's ids to the other's.
        rows = self._theirs.get_vocab_size() + stored.get("spare", 0)
        self.exchanged: Int[np.ndarray, " vocab"] = np.arange(rows)
        self.exchanged[[EOS, stored["end"]]] = stored["end"], EOS
        self.start, self.mask = (int(self.exchanged[stored[mark]]) for mark in ("start", "mask"))
        self.marks = tuple(int(self.exchanged[token]) for token in stored["marks"])
        self._lost = LostCharacters(lambda character: character if self._has(character) else "")
        added = self._theirs.get_added_tokens_decoder().values()
        self._unseen_marks = [token.content for token in added if token.special]

    @classmethod
    def of(
        cls, tokenizer: dict, start: int, end: int, mask: int, marks: Sequence[int], spare: int = 0
    ) -> Self:
        """Wraps a tokenizer.json. The marks are given by their ids in it.

        A model's table may be padded with `spare` rows, which spell nothing.
        """
        stored = {"start": start, "end": end, "mask": mask, "marks": sorted(set(marks))}
        stored |= {"spare": spare} if spare else {}
        return cls(json.dumps(stored | {"tokenizer": tokenizer}).encode())

    def __len__(self) -> int:
        return len(self.exchanged)

    def encode(self, text: str) -> list[int]:
        self._lost.check(text)
        for mark in [mark for mark in self._unseen_marks if mark in text]:
            self._unseen_marks.remove(mark)
            warn(f"a text holds the vocabulary's mark {mark}, which is read as plain characters.")
        ids = self._theirs.encode(text, add_special_tokens=False).ids
        return [*self.exchanged[ids].tolist(), EOS]

    def encode_all(self, texts: Sequence[str], prefix: str = "") -> list[list[int]]:
        return [self.encode(text and prefix + text) for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        return self._theirs.decode(self.exchanged[list(ids)].tolist())

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return [self.decode([token]) for token in ids]

    def _has(self, character: str) -> bool:
        """Whether it comes back as any text. An uncased vocabulary is meant to change some."""
        ids = self._theirs.encode(character, add_special_tokens=False).ids
        return bool(self._theirs.decode(ids))


def open_vocabulary(model: bytes) -> Tokeniser:
    """Opens a stored vocabulary. A SentencePiece model never begins with a brace or bracket."""
    if model.startswith(b"["):
        return SymbolVocabulary(model)
    return PublishedVocabulary(model) if model.startswith(b"{") else Vocabulary(model)


def published_ids(vocabulary: Tokeniser) -> Int[np.ndarray, " vocab"]:
    """For each of our ids, the one that the token was published with, or else the same."""
    if isinstance(vocabulary, PublishedVocabulary):
        return vocabulary.exchanged
    is_t5s = isinstance(vocabulary, Vocabulary) and not vocabulary.spells_all
    return t5_ids(len(vocabulary)) if is_t5s else np.arange(len(vocabulary))


def t5_ids(size: int) -> Int[np.ndarray, " vocab"]:
    """For each of our ids, T5's. Our padding takes their last row, which spells nothing."""
    marks = {PAD: size - 1, UNKNOWN: 2, BOS: 0, EOS: 1}
    return np.array([*(marks[mark] for mark in sorted(marks)), *range(3, size - 1)])
