"""The training corpus on its way to token ids: streamed, filtered by whole pairs, and counted."""

from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from locant.config.schema import DataConfig
from locant.data.cleaning import Survey, flaw
from locant.data.corpus import Corpus, Pair
from locant.data.hashes import TextHash, TrainedOn
from locant.data.packing import Sentences
from locant.data.trees.tree import EXTRAS, Extras, Tree
from locant.data.vocabulary import Vocabulary
from locant.errors import InputError
from locant.files import write_json
from locant.terminal import note, progress_bar

_VOCABULARY_PAIRS = 500_000
_PAIRS_AT_ONCE = 4096
# What became of a pair: it is trained on, or there is a reason why not.
_FATES = (None, "empty", "too_many_words", "too_long", "held_out", "bad_ratio", "duplicate")

_Item = TypeVar("_Item")


class TrainingText:
    def __init__(self, corpus: Corpus, data: DataConfig) -> None:
        self.corpus, self.data = corpus, data
        self.key = [corpus.fingerprint(), bool(data.dev)]

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self.corpus, self.data)

    def _sorted_out(self, title: str) -> Iterator[tuple[Pair, str | None]]:
        """Each pair, and the reason not to train on it if the survey found one."""
        survey, done = self._survey, 0
        with progress_bar(title, survey.size) as show:
            for pair in self.corpus:
                if not all(pair):
                    yield pair, "empty"
                    continue
                yield pair, survey.reason(done)
                done += 1
                if done % 1000 == 0:
                    show(done, f"{done:,} pairs")

    def write_vocabulary(self, folder: Path) -> None:
        """From the text before cleaning, so that runs which differ in that share a vocabulary."""
        pairs = self._sorted_out("Sampling")
        usable = (pair for pair, reason in pairs if reason not in ("empty", "held_out"))
        stride = self._survey.size // _VOCABULARY_PAIRS + 1
        sample = list(chain.from_iterable(islice(usable, 0, None, stride)))
        note(f"Building a vocabulary from {len(sample) // 2:,} pairs of {self.data.train}")
        vocabulary = Vocabulary.train(sample, self.data.vocab_size, self.data.split_punctuation)
        (folder / "vocabulary.model").write_bytes(vocabulary.model)

    def write_tokens(self, folder: Path, vocabulary: Vocabulary) -> None:
        text_hash, trained_on, held_out, longest_words = TextHash(), TrainedOn(), [], 0
        fates = bytearray()
        with ExitStack() as stack:
            writers = [SentenceWriter(folder, side, stack) for side in Pair._fields]
            for pair, reason, encoded in self._encoded(vocabulary):
                text_hash.add(pair)
                fates.append(_FATES.index(reason))
                if reason == "held_out":
                    held_out.append(pair)
                if reason is None:
                    trained_on.add(pair)
                    longest_words = max(longest_words, len(pair.source.split()))
                    for writer, ids in zip(writers, encoded, strict=True):
                        writer.add(ids)

        counts = {reason: fates.count(code) for code, reason in enumerate(_FATES)}
        pairs, dropped = counts.pop(None), {reason: n for reason, n in counts.items() if n}
        if not pairs:
            words = f" and data.max_words={self.data.max_words}" if self.data.max_words else ""
            ratio = f", and data.max_ratio={self.data.max_ratio}" if self.data.max_ratio else ""
            raise InputError(
                f"no pair of {self.data.train} is within data.max_length={self.data.max_length} "
                f"tokens{words} on both sides{ratio}."
            )
        trained_on.write(folder)
        write_json(folder / "held_out.json", held_out)
        (folder / "fates").write_bytes(fates)
        summary = {
            "pairs": pairs,
            "dropped": dropped,
            "sha256": text_hash.hex(),
            "longest_source_words": longest_words,
        }
        write_json(folder / "summary.json", summary)

    def _encoded(
        self, vocabulary: Vocabulary
    ) -> Iterator[tuple[Pair, str | None, tuple[list[int], ...]]]:
        """Each pair with its fate, and with its ids if it is kept."""
        data, pairs = self.data, self._sorted_out("Encoding")
        while block := [(p, why or flaw(p, data)) for p, why in islice(pairs, _PAIRS_AT_ONCE)]:
            kept = [pair for pair, reason in block if reason is None]
            sources = vocabulary.encode_all([pair.source for pair in kept], data.source_prefix)
            ids = zip(sources, vocabulary.encode_all([pair.target for pair in kept]), strict=True)
            for pair, reason in block:
                own = () if reason else next(ids)
                too_long = max(map(len, own), default=0) > data.max_length
                yield pair, "too_long" if too_long else reason, own


class SentenceWriter:
    def __init__(self, folder: Path, side: str, stack: ExitStack) -> None:
        self._tokens = stack.enter_context((folder / f"{side}.tokens").open("wb"))
        self._offsets = stack.enter_context((folder / f"{side}.offsets").open("wb"))
        self._end = 0
        self.add([])

    def add(self, ids: list[int]) -> None:
        self._end += len(ids)
        self._tokens.write(array("i", ids))
        self._offsets.write(array("q", [self._end]))


def load_sentences(folder: Path, side: str) -> Sentences:
    return Sentences(
        tokens=_mapped(folder / f"{side}.tokens", np.int32),
        offsets=_mapped(folder / f"{side}.offsets", np.int64),
    )


def with_fate(reason: str | None, items: Iterable[_Item], folder: Path) -> Iterator[_Item]:
    """Of an item for each pair, those whose pair `write_tokens` dropped for `reason`, or kept."""
    fates = (folder / "fates").read_bytes()
    return (item for item, fate in zip(items, fates, strict=True) if _FATES[fate] == reason)


def write_extras(folder: Path, trees: Iterable[Tree], vocabulary: Vocabulary) -> None:
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / name).open("wb")) for name in EXTRAS}
        for tree in trees:
            for name, values in tree.extras(vocabulary).items():
                files[name].write(values.tobytes())


def load_extras(folder: Path) -> Extras:
    return {name: _mapped(folder / name, np.int32) for name in EXTRAS}


def _mapped(path: Path, dtype: type[np.integer]) -> np.ndarray:
    # A plain view of the mapped file: slicing a np.memmap is several times slower.
    return np.asarray(np.memmap(path, dtype, "r"))
