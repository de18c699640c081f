"""Hashes of examples' text. They depend on neither the file format nor the Unicode form."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, UInt64

from locant.data.corpus import Pair
from locant.data.formats.text import composed

Hashes = UInt64[np.ndarray, " hashes"]
Known = dict[str, Hashes]  # sorted hashes, under the keys "sources" and "pairs"


class TextHash:
    """The SHA-256 of a sequence of pairs."""

    def __init__(self, pairs: Iterable[Pair] = ()) -> None:
        self._digest = hashlib.sha256()
        for pair in pairs:
            self.add(pair)

    def add(self, pair: Pair) -> None:
        self._digest.update(canonical(f"{pair.source}\n{pair.target}\n"))

    def hex(self) -> str:
        return self._digest.hexdigest()


class ExampleHashes:
    """Collects a 64-bit hash of each source and pair, to find training examples in dev and test."""

    def __init__(self, pairs: Iterable[Pair] = ()) -> None:
        self.hashes = {"sources": bytearray(), "pairs": bytearray()}
        for pair in pairs:
            self.add(pair)

    def add(self, pair: Pair) -> None:
        self.hashes["sources"] += short_hash(pair.source)
        self.hashes["pairs"] += short_hash(*pair)

    def sorted(self) -> Known:
        known = {kind: np.frombuffer(raw, np.uint64) for kind, raw in self.hashes.items()}
        for hashes in known.values():
            hashes.sort()
        return known


def overlap(pairs: Sequence[Pair], known: Known) -> dict[str, int]:
    """Counts the sources, and the whole pairs, that are also in the training data."""
    return {
        kind: int(is_among(asked, known[kind]).sum())
        for kind, asked in ExampleHashes(pairs).sorted().items()
    }


def is_among(asked: Hashes, known: Hashes) -> Bool[np.ndarray, " hashes"]:
    """Whether each hash is one of the `known` ones, which are sorted."""
    return known.take(known.searchsorted(asked), mode="clip") == asked


def short_hash(*texts: str) -> bytes:
    """A hash of 64 bits. The chance that two of 40 million texts share one is 1 in 20,000."""
    return hashlib.blake2b(canonical("\n".join(texts)), digest_size=8).digest()


def hash_number(text: str) -> int | None:
    """The short hash as a number, or None for a blank text."""
    return int.from_bytes(short_hash(text)) if text.strip() else None


def canonical(text: str) -> bytes:
    return composed(text).encode()
