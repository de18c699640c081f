"""Hashes of the sentences themselves, whichever format or Unicode form held them."""

import hashlib
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import UInt64

from locant.data.corpus import Pair

_KINDS = "sources", "pairs"
Known = dict[str, UInt64[np.ndarray, " hashes"]]  # of each kind, sorted


class TextHash:
    def __init__(self, pairs: Iterable[Pair] = ()) -> None:
        self._digest = hashlib.sha256()
        for pair in pairs:
            self.add(pair)

    def add(self, pair: Pair) -> None:
        self._digest.update(canonical(f"{pair.source}\n{pair.target}\n"))

    def hex(self) -> str:
        return self._digest.hexdigest()


class TrainedOn:
    """Eight bytes for each training source and pair, to find them again in dev and test."""

    def __init__(self, pairs: Iterable[Pair] = ()) -> None:
        self.hashes = {kind: bytearray() for kind in _KINDS}
        for pair in pairs:
            self.add(pair)

    def add(self, pair: Pair) -> None:
        self.hashes["sources"] += short_hash(pair.source)
        self.hashes["pairs"] += short_hash(*pair)

    def sorted(self) -> Known:
        known = {kind: np.frombuffer(own, np.uint64) for kind, own in self.hashes.items()}
        for hashes in known.values():
            hashes.sort()
        return known

    def write(self, folder: Path) -> None:
        for kind, hashes in self.sorted().items():
            (folder / f"{kind}.hashes").write_bytes(hashes.data)


def read_known(folder: Path) -> Known:
    """What a `TrainedOn` wrote there."""
    return {kind: np.memmap(folder / f"{kind}.hashes", np.uint64, "r") for kind in _KINDS}


def overlap(pairs: Sequence[Pair], known: Known) -> dict[str, int]:
    """How many of the sources, and of the whole pairs, training has seen."""
    return {
        kind: int((known[kind].take(known[kind].searchsorted(asked), mode="clip") == asked).sum())
        for kind, asked in TrainedOn(pairs).sorted().items()
    }


def short_hash(*texts: str) -> bytes:
    """64 bits. Among 40 million texts, the chance that any two share one is 1 in 20,000."""
    return hashlib.blake2b(canonical("\n".join(texts)), digest_size=8).digest()


def canonical(text: str) -> bytes:
    return unicodedata.normalize("NFC", text).encode()
