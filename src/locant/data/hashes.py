"""Hashes of the sentences themselves, whichever format or Unicode form held them."""

import hashlib
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from locant.data.corpus import Pair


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

    def __init__(self) -> None:
        self.hashes = {"sources": bytearray(), "pairs": bytearray()}

    def add(self, pair: Pair) -> None:
        self.hashes["sources"] += short_hash(pair.source)
        self.hashes["pairs"] += short_hash(*pair)

    def write(self, folder: Path) -> None:
        for kind, hashes in self.hashes.items():
            np.frombuffer(hashes, np.uint64).sort()
            (folder / f"{kind}.hashes").write_bytes(hashes)


def overlap(pairs: Sequence[Pair], folder: Path) -> dict[str, int]:
    """How many of the sources, and of the whole pairs, the `TrainedOn` in `folder` has seen."""
    held_out, counts = TrainedOn(), {}
    for pair in pairs:
        held_out.add(pair)
    for kind, hashes in held_out.hashes.items():
        known = np.memmap(folder / f"{kind}.hashes", np.uint64, "r")
        asked = np.frombuffer(hashes, np.uint64)
        counts[kind] = int((known.take(known.searchsorted(asked), mode="clip") == asked).sum())
    return counts


def short_hash(*texts: str) -> bytes:
    """64 bits. Among 40 million texts, the chance that any two share one is 1 in 20,000."""
    return hashlib.blake2b(canonical("\n".join(texts)), digest_size=8).digest()


def canonical(text: str) -> bytes:
    return unicodedata.normalize("NFC", text).encode()
