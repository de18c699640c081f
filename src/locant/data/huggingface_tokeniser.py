"""The vocabularies of imported models, which give the ids that transformers gives."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import takewhile
from typing import Any, Self

import numpy as np
from jaxtyping import Int

from locant.data.formats.text import composed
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
from locant.errors import InputError
from locant.system.terminal import warn

_BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")


@dataclass(frozen=True)
class CheckpointMetadata:
    """What a checkpoint says about its text, besides the tokens. The ids are the checkpoint's.

    It is stored in the vocabulary, so that it passes to every run that is trained from the import.
    """

    eos_ids: Sequence[int] = ()  # each of them stops generation
    config: Mapping[str, Any] = field(default_factory=dict)  # keys that an export copies
    files: Mapping[str, str] = field(default_factory=dict)  # files that it copies, in base64

    def file_contents(self) -> dict[str, bytes]:
        if outside := [
            name for name in self.files if name.startswith("/") or ".." in name.split("/")
        ]:
            raise InputError(f"the run's vocabulary is corrupt: it lists the file {outside[0]}.")
        return {name: base64.b64decode(content) for name, content in self.files.items()}


class PublishedVocabulary:
    """A tokenizer.json. Its EOS token swaps ids with the token that has locant's id for EOS."""

    spells_all = True  # UNKNOWN is an ordinary id here

    def __init__(self, model: bytes) -> None:
        import tokenizers

        self.model, self.sha256 = model, hashlib.sha256(model).hexdigest()
        stored = json.loads(model)
        self.metadata = CheckpointMetadata(**stored.get("metadata", {}))
        self._tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(stored["tokenizer"]))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        # Runs of formats 1 and 2 lack the key, and read a special token as plain characters.
        self._tokenizer.encode_special_tokens = stored.get("split_special_tokens", True)
        special = [x["content"] for x in stored["tokenizer"]["added_tokens"] if x["special"]]
        self._spelled_out = [] if "split_special_tokens" in stored else special
        self.added_tokens = [] if self._tokenizer.encode_special_tokens else special
        self._is_byte_level = '"ByteLevel"' in json.dumps(stored["tokenizer"]["decoder"])
        # The swap is its own inverse, so this maps the ids in both directions.
        rows = self._tokenizer.get_vocab_size() + stored.get("spare", 0)
        self.exchanged: Int[np.ndarray, " vocab"] = np.arange(rows)
        self.exchanged[[EOS, stored["end"]]] = stored["end"], EOS
        self.bos_id, self.mask_id = self.exchanged[[stored["start"], stored["mask"]]].tolist()
        self.special_ids = tuple(self.exchanged[stored["marks"]].tolist())
        self._lost = LostCharacters(lambda character: character if self._has(character) else "")

    @classmethod
    def of(
        cls, tokenizer: dict, bos: int, eos: int, mask: int, special: Sequence[int], **more: Any
    ) -> Self:
        """Wraps a tokenizer.json. The ids are those in it. Of `special`, only EOS is generated.

        `more` may hold `metadata`, `split_special_tokens`, and `spare`: the rows of the model's
        embedding minus the number of tokens.
        """
        stored = {"start": bos, "end": eos, "mask": mask, "marks": sorted(set(special))}
        return cls(json.dumps(stored | more | {"tokenizer": tokenizer}, default=asdict).encode())

    def __len__(self) -> int:
        return len(self.exchanged)

    def encode(self, text: str, prefix: str = "") -> list[int]:
        """The text's ids, and then EOS. A blank text stays blank, with no prefix."""
        text = composed(text and prefix + text)
        self._lost.check(text)
        if found := [token for token in self._spelled_out if token in text]:
            self._spelled_out = []
            warn(
                f"a text holds the special token {found[0]}, which this run reads as plain text, "
                "since an earlier release imported it. Import the model again to get one token."
            )
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        if max(ids, default=0) >= len(self):
            raise _no_embedding(self._tokenizer.id_to_token(max(ids)))
        return [*self.exchanged[ids].tolist(), EOS]

    def encode_all(self, texts: Sequence[str], prefix: str = "") -> list[list[int]]:
        return [self.encode(text, prefix) for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(self.exchanged[list(ids)].tolist())

    def pieces(self, ids: Sequence[int]) -> list[str]:
        skip = self._tokenizer.encode_special_tokens
        return [self._tokenizer.decode([token], skip) for token in self.exchanged[list(ids)]]

    def byte_count(self, ids: Sequence[int]) -> int:
        """The bytes of text that the ids cover, with special tokens and any part of a character."""
        theirs = self.exchanged[list(ids)].tolist()
        tokens = list(map(self._tokenizer.id_to_token, theirs))
        if self._is_byte_level:  # each character of an ordinary token stands for one byte
            added = self._tokenizer.get_added_tokens_decoder()
            spelled = zip(theirs, tokens, strict=True)
            return sum(len(token.encode() if i in added else token) for i, token in spelled)
        last = _trailing_bytes(tokens)
        return len(self._tokenizer.decode(theirs[: len(theirs) - last], False).encode()) + last

    def _has(self, character: str) -> bool:
        """Whether it decodes to any text. An uncased vocabulary is meant to change some."""
        ids = self._tokenizer.encode(character, add_special_tokens=False).ids
        return bool(self._tokenizer.decode(ids))


class T5Vocabulary(Vocabulary):
    """T5's SentencePiece model, with the sentinels and other tokens that are added to it."""

    def __init__(self, model: bytes) -> None:
        stored = json.loads(model)
        super().__init__(base64.b64decode(stored["sentencepiece"]))
        self.model, self.sha256 = model, hashlib.sha256(model).hexdigest()
        self.metadata = CheckpointMetadata(**stored["metadata"])
        self.published = t5_ids(len(self), stored["padding"])
        ours = {theirs: i for i, theirs in enumerate(self.published.tolist()) if i != PAD}
        self.added_tokens = {token: ours.get(theirs) for token, theirs in stored["added"].items()}
        self._pattern = re.compile(f"({_any_of(self.added_tokens)})")

    @classmethod
    def of(
        cls, pieces: bytes, added: Mapping[str, int], padding: int, metadata: CheckpointMetadata
    ) -> Self:
        """`pieces` is a SentencePiece model under our ids. `added` and `padding` have T5's."""
        stored = {"sentencepiece": base64.b64encode(pieces).decode(), "added": added}
        return cls(json.dumps(stored | {"padding": padding, "metadata": asdict(metadata)}).encode())

    def encode(self, text: str, prefix: str = "") -> list[int]:
        ids: list[int] = []
        for part in self._pattern.split(text and prefix + text):
            if part not in self.added_tokens:
                ids += super().encode(part)[:-1]
            elif (token := self.added_tokens[part]) is None:
                raise _no_embedding(part)
            else:
                ids.append(token)
        return [*ids, EOS]

    def encode_all(self, texts: Sequence[str], prefix: str = "") -> list[list[int]]:
        return [self.encode(text, prefix) for text in texts]


def open_vocabulary(model: bytes) -> Tokeniser:
    """Opens a stored vocabulary. A SentencePiece model never begins with a brace or bracket."""
    if model.startswith(b"["):
        return SymbolVocabulary(model)
    if model.startswith(b'{"sentencepiece"'):
        return T5Vocabulary(model)
    return PublishedVocabulary(model) if model.startswith(b"{") else Vocabulary(model)


def metadata_of(vocabulary: Tokeniser) -> CheckpointMetadata:
    """The metadata of an imported vocabulary. That of any other is empty."""
    is_imported = isinstance(vocabulary, PublishedVocabulary | T5Vocabulary)
    return vocabulary.metadata if is_imported else CheckpointMetadata()  # type: ignore[attr-defined]


def eos_ids(vocabulary: Tokeniser) -> tuple[int, ...]:
    """Our ids of the tokens that stop generation. EOS is always one of them."""
    is_listed = np.isin(published_ids(vocabulary), metadata_of(vocabulary).eos_ids)
    return tuple(sorted({EOS, *np.flatnonzero(is_listed).tolist()}))


def without_special_tokens(
    vocabulary: Tokeniser | None, references: Iterable[str], verbatim: bool = False
) -> list[str]:
    """The references as outputs are decoded: without an imported vocabulary's special tokens.

    Only those tokens and the spaces around them are decoded again. The rest is kept, so that text
    which the vocabulary lacks still counts against the model.
    """
    if not isinstance(vocabulary, PublishedVocabulary | T5Vocabulary):
        return list(references)
    pattern = re.compile(rf"[ \n]*(?:(?:{_any_of(vocabulary.added_tokens)})[ \n]*)+(?=(\S?))")
    stop_ids = eos_ids(vocabulary)

    def decoded(match: re.Match[str]) -> str:
        # A tokeniser may add or drop a space beside such a token, which shows between two letters.
        after = "a" if match[1] else ""
        ids = vocabulary.encode(f"a{match[0]}{after}")
        if not after:  # generation stops before the line break that follows a chat's last token
            ids = ids[: np.isin(ids, stop_ids).argmax() + 1]
        return vocabulary.decode(ids).removeprefix("a").removesuffix(after)

    texts = (pattern.sub(decoded, text) for text in references)
    return list(texts if verbatim else map(str.strip, texts))


def byte_count(vocabulary: Any, ids: Sequence[int]) -> int:
    """The bytes of UTF-8 that the first ids of a text cover. They may end inside a character."""
    if isinstance(vocabulary, PublishedVocabulary):
        return vocabulary.byte_count(ids)
    last = _trailing_bytes(vocabulary.pieces(ids)) if vocabulary.spells_all else 0
    return len(vocabulary.decode(ids[: len(ids) - last]).encode()) + last


def published_ids(vocabulary: Tokeniser) -> Int[np.ndarray, " vocab"]:
    """For each of our ids, the one that the token was published with, or else the same."""
    if isinstance(vocabulary, PublishedVocabulary):
        return vocabulary.exchanged
    if isinstance(vocabulary, T5Vocabulary):
        return vocabulary.published
    size = len(vocabulary)
    # Runs of formats 1 and 2 store T5's vocabulary as a bare SentencePiece model.
    is_t5 = isinstance(vocabulary, Vocabulary) and not vocabulary.spells_all
    return t5_ids(size, padding=size - 1) if is_t5 else np.arange(size)


def t5_ids(size: int, padding: int) -> Int[np.ndarray, " vocab"]:
    """For each of our ids, T5's. Its padding is our BOS, so our padding takes the row `padding`."""
    special = {PAD: padding, UNKNOWN: 2, BOS: 0, EOS: 1}
    others = (row for row in range(3, size) if row != padding)
    return np.array([*(special[token] for token in sorted(special)), *others])


def _any_of(tokens: Iterable[str]) -> str:
    """A regular expression that matches the longest of the tokens."""
    return "|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)"


def _trailing_bytes(tokens: Sequence[str]) -> int:
    """How many tokens at the end are single bytes, such as <0xE2>."""
    return len(list(takewhile(_BYTE_TOKEN.fullmatch, reversed(tokens))))


def _no_embedding(token: str) -> InputError:
    return InputError(
        f"a text holds the token {token}, for which the imported model has no embedding. "
        "Remove it from the text."
    )
