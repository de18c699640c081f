"""The splits of any task's data: holding out dev, and counting and hashing the examples."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from jaxtyping import Bool, UInt

from locant.config.schema import DataConfig
from locant.data.corpus import Corpus, Pair, is_synthetic
from locant.data.dataset import Dataset
from locant.data.hashes import ExampleHashes, Known, TextHash, hash_number, overlap, short_hash
from locant.errors import InputError
from locant.system.files import read_json, write_json
from locant.system.terminal import counted

_HELD_OUT_INPUTS, _HELD_OUT_SHARE = 1000, 0.05
# Why a training example is not trained on. None stands for one that is.
DROP_REASONS = (None, "empty", "too_many_words", "too_long", "held_out", "bad_ratio", "duplicate")

_Split = TypeVar("_Split")


def open_splits(
    data: DataConfig, read: Callable[[str], _Split]
) -> tuple[_Split, dict[str, _Split]]:
    """Applies `read` to the name of the training corpus, and to those of dev and test if set."""
    if not data.train:
        raise InputError("no training data. Pass --config.data.train=CORPUS.")
    others = {"dev": data.dev, "test": data.test}
    return read(data.train), {split: read(name) for split, name in others.items() if name}


@dataclass
class TrainingSplit:
    """The training corpus, streamed anew for each use, with any reason to drop each example.

    Without `data.dev`, the examples whose input has a low hash are held out, which keeps copies of
    an input in one split. `input_hash` gives None for an empty example, and otherwise a number of
    the array typecode `hash_type`.
    """

    corpus: Corpus
    data: DataConfig
    unit: str  # what messages call the examples
    input_hash: Callable[[Pair], int | None] = lambda pair: hash_number(pair.source)
    hash_type: str = "Q"
    drop_duplicates: bool = False

    def __iter__(self) -> Iterator[tuple[Pair, str | None]]:
        return zip(self.corpus, map(DROP_REASONS.__getitem__, self.reasons), strict=True)

    def kept(self) -> Iterator[Pair]:
        return (pair for pair, reason in self if reason is None)

    @cached_property
    def key(self) -> list[Any]:
        """A cache key that changes with the examples, and with whether some are held out."""
        return [self.unit, self.corpus.fingerprint(), bool(self.data.dev)]

    @cached_property
    def reasons(self) -> bytes:
        """Each example's index in DROP_REASONS. The length filters come later, in encoding."""
        is_filled, inputs, pairs = bytearray(), array(self.hash_type), bytearray()
        for pair in counted(self.corpus, "Reading"):
            number = self.input_hash(pair)
            is_filled.append(number is not None)
            if number is not None:
                inputs.append(number)
                if self.drop_duplicates:
                    pairs += short_hash(*pair)
        filled = np.zeros(len(inputs), np.uint8)
        if self.drop_duplicates:
            filled[:] = DROP_REASONS.index("duplicate")
            filled[np.unique(np.frombuffer(pairs, np.uint64), return_index=True)[1]] = 0
        filled[self._held_out(np.asarray(inputs))] = DROP_REASONS.index("held_out")
        reasons = np.full(len(is_filled), DROP_REASONS.index("empty"), np.uint8)
        reasons[np.frombuffer(is_filled, bool)] = filled
        return reasons.tobytes()

    def _held_out(self, hashes: UInt[np.ndarray, " examples"]) -> Bool[np.ndarray, " examples"]:
        if not len(hashes):
            raise InputError(f"{self.data.train} has only empty {self.unit}.")
        if self.data.dev:
            return np.zeros(len(hashes), bool)
        different = np.unique(hashes)
        if len(different) < 2:
            raise InputError(
                f"{self.data.train} needs at least two different {self.unit}, so that one can be "
                "held out. Or pass --config.data.dev=CORPUS."
            )
        wanted = max(1, min(_HELD_OUT_INPUTS, int(len(different) * _HELD_OUT_SHARE)))
        return hashes <= different[wanted - 1]


class CorpusStats(NamedTuple):
    """The counts and hashes of a training corpus, and the examples that were held out of it."""

    counts: dict[str, Any]  # the training split's part of a run's summary
    held_out: list[Pair]
    known: Known
    reasons: bytes

    @classmethod
    def of(cls, examples: Iterable[tuple[Pair, str | None]]) -> Self:
        text_hash, trained_on, held_out, reasons = TextHash(), ExampleHashes(), [], bytearray()
        for pair, reason in examples:
            text_hash.add(pair)
            reasons.append(DROP_REASONS.index(reason))
            if reason is None:
                trained_on.add(pair)
            elif reason == "held_out":
                held_out.append(pair)
        dropped = {why: n for code, why in enumerate(DROP_REASONS) if (n := reasons.count(code))}
        counts = {"pairs": dropped.pop(None, 0), "dropped": dropped, "sha256": text_hash.hex()}
        return cls(counts, held_out, trained_on.sorted(), bytes(reasons))

    def write(self, folder: Path) -> None:
        write_json(folder / "tally.json", [self.counts, self.held_out])
        (folder / "reasons").write_bytes(self.reasons)
        for kind, hashes in self.known.items():
            hashes.tofile(folder / f"{kind}.hashes")

    @classmethod
    def read(cls, folder: Path) -> Self:
        counts, held_out = read_json(folder / "tally.json")
        paths = sorted(folder.glob("*.hashes"))
        known: Known = {path.stem: np.memmap(path, np.uint64, "r") for path in paths}
        reasons = (folder / "reasons").read_bytes()
        return cls(counts, list(map(Pair._make, held_out)), known, reasons)

    def dataset(
        self,
        unit: str,
        vocabulary: Any,
        train: _Split,
        texts: dict[str, list[Pair]],
        data: DataConfig,
        **details: Any,
    ) -> Dataset[_Split]:
        """The dataset with a summary of each split. `details` are added to that of train."""
        texts = {"dev": self.held_out} | texts
        summary = {"train": self.counts | details}
        for split, pairs in texts.items():
            summary[split] = {"pairs": len(pairs), "dropped": {}, "sha256": TextHash(pairs).hex()}
            summary[split]["overlap"] = overlap(pairs, self.known)
        names = {"train": data.train, "dev": data.dev or data.train}
        for split, counts in summary.items():
            counts["synthetic"] = is_synthetic(names.get(split, data.test))
        return Dataset(unit, vocabulary, train, texts, summary, trained_on=self.known["sources"])
