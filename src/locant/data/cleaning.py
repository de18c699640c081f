"""Reasons not to train on a pair. Dev and test are never filtered."""

import zlib
from array import array

import numpy as np

from locant.config.schema import DataConfig
from locant.data.corpus import Corpus, Pair
from locant.data.hashes import canonical, short_hash
from locant.errors import InputError
from locant.terminal import progress_bar

_HELD_OUT_SOURCES, _HELD_OUT_SHARE = 1000, 0.05


def flaw(pair: Pair, data: DataConfig) -> str | None:
    """What a pair shows by itself, in words between spaces."""
    if data.max_words or data.max_ratio:
        fewer, more = sorted(len(text.split()) for text in pair)
        if 0 < data.max_words < more:
            return "too_many_words"
        if 0 < data.max_ratio < more / fewer:
            return "bad_ratio"
    return None


class Survey:
    """What only a pass over the whole corpus shows, of its pairs with text on both sides."""

    def __init__(self, corpus: Corpus, data: DataConfig) -> None:
        sources, pairs = array("I"), bytearray()
        with progress_bar("Reading", None) as show:
            for pair in filter(all, corpus):
                sources.append(zlib.crc32(canonical(pair.source)))
                if data.drop_duplicates:
                    pairs += short_hash(*pair)
                if len(sources) % 1000 == 0:
                    show(len(sources), f"{len(sources):,} pairs")
        self.size = len(sources)
        self._held_out = _held_out(np.frombuffer(sources, np.uint32), data)
        self._repeated = np.full(self.size, data.drop_duplicates)
        self._repeated[np.unique(np.frombuffer(pairs, np.uint64), return_index=True)[1]] = False

    def reason(self, number: int) -> str | None:
        if self._held_out[number]:
            return "held_out"
        return "duplicate" if self._repeated[number] else None


def _held_out(sources: np.ndarray, data: DataConfig) -> np.ndarray:
    """Without `data.dev`, pairs are held out by their source's hash, so repeats go together."""
    different = sources[:1] if data.dev else np.unique(sources)
    if len(different) < (1 if data.dev else 2):
        raise InputError(f"{data.train} has too few pairs with text on both sides.")
    wanted = max(1, min(_HELD_OUT_SOURCES, int(len(different) * _HELD_OUT_SHARE)))
    return np.zeros(len(sources), bool) if data.dev else sources <= different[wanted - 1]
