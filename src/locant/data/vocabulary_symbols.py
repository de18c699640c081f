"""A vocabulary in which each character, or each word, is one token."""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Self

from locant.data.vocabulary import BOS, EOS, PAD, UNKNOWN
from locant.errors import InputError, shown
from locant.system.terminal import warn

# A line break counts as a word, so that a document keeps its lines.
PATTERNS = {"character": r"[\s\S]", "word": r"\S+|\n"}
MASK = 4
MARKS = "<pad>", "<unk>", "<s>", "</s>", "<mask>"
_UNK, _UNKNOWN_TEXT = MARKS[UNKNOWN], "\u2047"


def symbols_of(text: str, kind: str) -> list[str]:
    """The text's characters or words, in composed form."""
    text = unicodedata.normalize("NFC", text)
    if kind == "word" and "\n" not in text:
        return text.split()
    return re.findall(PATTERNS[kind], text)


class SymbolVocabulary:
    """The characters or words of the training text. Any other symbol is read as UNKNOWN.

    Corpora such as Penn Treebank write their rare words as <unk>. In a vocabulary built from
    one, that word is UNKNOWN itself, which is then predicted like any other word.
    """

    start, mask, spells_all = BOS, MASK, False

    def __init__(self, model: bytes) -> None:
        self.model, self.sha256 = model, hashlib.sha256(model).hexdigest()
        # The file is a JSON list: the kind, the symbols, and an object if <unk> is a word.
        self.kind, *self.symbols = json.loads(model)
        self.unk_is_word = bool(self.symbols) and isinstance(self.symbols[-1], dict)
        # A closed vocabulary has every word of such a corpus, as the papers' vocabularies do.
        self.is_closed: bool = self.unk_is_word and self.symbols.pop()["closed"]
        self._ids = {symbol: i for i, symbol in enumerate(self.symbols, start=len(MARKS))}
        self._texts = ["", _UNKNOWN_TEXT, "", "", "", *self.symbols]
        self.marks: tuple[int, ...] = PAD, UNKNOWN, BOS, EOS, MASK
        if self.unk_is_word:
            self._ids[_UNK], self._texts[UNKNOWN] = UNKNOWN, _UNK
            self.marks = PAD, BOS, EOS, MASK
        self._has_warned = False

    @classmethod
    def train(cls, texts: Iterable[str], size: int, kind: str) -> Self:
        """Keeps the commonest symbols, as many as fit in `size` beside the special tokens."""
        if (room := size - len(MARKS)) < 1:
            raise InputError(
                f"data.vocab_size={size} has no room beside the {len(MARKS)} special tokens."
            )
        counts = Counter(chain.from_iterable(symbols_of(text, kind) for text in texts))
        options = [{"closed": len(counts) <= room}] if counts.pop(_UNK, 0) else []
        kept = sorted(symbol for symbol, _ in counts.most_common(room))
        return cls(json.dumps([kind, *kept, *options]).encode())

    def __len__(self) -> int:
        return len(self._texts)

    def encode(self, text: str, prefix: str = "") -> list[int]:
        """The text's ids, and then EOS. A blank text stays blank, with no prefix."""
        symbols = symbols_of(text and prefix + text, self.kind)
        ids = [self._ids.get(symbol, UNKNOWN) for symbol in symbols]
        if (
            not self._has_warned
            and UNKNOWN in ids
            and (lacking := self.lacking(text and prefix + text))
        ):
            self._has_warned = True
            warn(
                f"the vocabulary lacks the {self.kind} {shown(lacking[0])}. "
                f"All {self.kind}s that it lacks are read as one token, <unk>."
            )
        return [*ids, EOS]

    def lacking(self, text: str) -> list[str]:
        """The text's symbols that the vocabulary lacks."""
        return [symbol for symbol in symbols_of(text, self.kind) if symbol not in self._ids]

    def encode_all(self, texts: Sequence[str], prefix: str = "") -> list[list[int]]:
        return [self.encode(text, prefix) for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        """The text that the ids spell, with one space between words."""
        texts = filter(None, (self._texts[token] for token in ids))
        return re.sub(" ?\n ?", "\n", " ".join(texts)) if self.kind == "word" else "".join(texts)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Each token's own spelling, for showing it."""
        return [MARKS[token] if token < len(MARKS) else self._texts[token] for token in ids]

    def piece_starts(self, text: str) -> list[int]:
        """For each token but EOS, the character of the composed text in which it begins."""
        composed = unicodedata.normalize("NFC", text)
        return [symbol.start() for symbol in re.finditer(PATTERNS[self.kind], composed)]
