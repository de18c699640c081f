"""Builds a training corpus's vocabulary and token ids, once, and keeps both in the cache."""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from importlib.metadata import version
from itertools import chain, islice
from pathlib import Path

import numpy as np

from locant.data.cache import cached, mapped
from locant.data.corpus import Pair
from locant.data.packing import Sentences
from locant.data.splits import CorpusStats, TrainingSplit
from locant.data.vocabulary import TRAINER_OPTIONS, SymbolVocabulary, Vocabulary
from locant.system.terminal import counted, note

BuiltVocabulary = Vocabulary | SymbolVocabulary
TextsOf = Callable[[Pair], Iterable[str]]
# Gives each example's ids on every side, or else a reason from DROP_REASONS not to train on it.
Encoder = Callable[[list[Pair]], Iterable[Sequence[list[int]] | str]]

_SAMPLE_CHARACTERS, _CHARACTERS_AT_ONCE = 100_000_000, 1_000_000
# SentencePiece silently skips a line of over 4,192 bytes, and a character has up to four.
_SHORT_LINE = re.compile(r"\S[^\n]{0,999}(?!\S)|\S{1000}")


def build_vocabulary(
    training: TrainingSplit, sample: Callable[[], list[str]], texts_of: TextsOf = iter
) -> BuiltVocabulary:
    """Learns subwords from the lines that `sample` gives, or counts all words or characters."""
    data, is_subword = training.data, training.data.vocabulary == "subword"

    def train() -> BuiltVocabulary:
        if is_subword:
            lines = sample()
            note(f"Building a vocabulary from {sum(map(len, lines)):,} characters of {data.train}")
            return Vocabulary.train(lines, data.vocab_size, data.split_punctuation)
        # It is built before cleaning, so that the cleaning options do not change the vocabulary.
        pairs = (pair for pair, reason in training if reason not in ("empty", "held_out"))
        texts = chain.from_iterable((data.source_prefix, *texts_of(pair)) for pair in pairs)
        return SymbolVocabulary.train(texts, data.vocab_size, data.vocabulary)

    subwords = [data.split_punctuation, TRAINER_OPTIONS, version("sentencepiece")]
    options = subwords if is_subword else [data.vocabulary, data.source_prefix]
    key = [training.key, data.vocab_size, options]
    folder = cached("vocabulary", key, lambda path: (path / "model").write_bytes(train().model))
    return (Vocabulary if is_subword else SymbolVocabulary)((folder / "model").read_bytes())


def vocabulary_of_texts(training: TrainingSplit, texts_of: TextsOf) -> BuiltVocabulary:
    """Builds a vocabulary from texts of any length, such as documents."""

    def sample() -> list[str]:
        characters = sum(len(text) for pair in training.kept() for text in texts_of(pair))
        texts = (text for pair in training.kept() for text in texts_of(pair))
        lines = chain.from_iterable(map(_SHORT_LINE.findall, texts))
        return list(islice(lines, 0, None, characters // _SAMPLE_CHARACTERS + 1))

    return build_vocabulary(training, sample, texts_of)


def write_tokens(
    folder: Path, training: TrainingSplit, sides: Sequence[str], encode: Encoder
) -> CorpusStats:
    """Writes the ids of the examples that are trained on, for `load_sentences`."""

    def written(writers: list[_SentenceWriter]) -> Iterator[tuple[Pair, str | None]]:
        for block in _blocks(counted(training, "Encoding", len(training.reasons))):
            encoded = iter(encode([pair for pair, reason in block if reason is None]))
            for pair, reason in block:
                if isinstance(outcome := reason or next(encoded), str):
                    yield pair, outcome
                    continue
                for writer, ids in zip(writers, outcome, strict=True):
                    writer.add(ids)
                yield pair, None

    with ExitStack() as stack:
        return CorpusStats.of(written([_SentenceWriter(folder, side, stack) for side in sides]))


def load_sentences(folder: Path, side: str) -> Sentences:
    return Sentences(
        tokens=mapped(folder / f"{side}.tokens", np.int32),
        offsets=mapped(folder / f"{side}.offsets", np.int64),
    )


class _SentenceWriter:
    def __init__(self, folder: Path, side: str, stack: ExitStack) -> None:
        self._tokens = stack.enter_context((folder / f"{side}.tokens").open("wb"))
        self._offsets = stack.enter_context((folder / f"{side}.offsets").open("wb"))
        self._end = 0
        self.add([])

    def add(self, ids: list[int]) -> None:
        self._end += len(ids)
        self._tokens.write(array("i", ids))
        self._offsets.write(array("q", [self._end]))


def _blocks(examples: Iterable[tuple[Pair, str | None]]) -> Iterator[list[tuple[Pair, str | None]]]:
    block, size = [], 0
    for pair, reason in examples:
        block.append((pair, reason))
        if (size := size + len(pair.source) + len(pair.target)) >= _CHARACTERS_AT_ONCE:
            yield block
            block, size = [], 0
    if block:
        yield block
