"""Builds a vocabulary from a sample of the training text, once for each corpus."""

import re
from collections.abc import Callable, Iterable
from importlib.metadata import version
from itertools import chain, islice
from pathlib import Path

from locant.data.cache import cached
from locant.data.corpus import Pair
from locant.data.splits import TrainingSplit
from locant.data.vocabulary import TRAINER_OPTIONS, Vocabulary
from locant.data.vocabulary_symbols import SymbolVocabulary
from locant.system.terminal import note

OwnVocabulary = Vocabulary | SymbolVocabulary
TextsOf = Callable[[Pair], Iterable[str]]

_SAMPLE_CHARACTERS = 100_000_000
# SentencePiece skips a line of over 4,192 bytes in silence, and a character has up to four.
_STRETCH = re.compile(r"\S[^\n]{0,999}(?!\S)|\S{1000}")


def build_vocabulary(
    training: TrainingSplit, sample: Callable[[], list[str]], texts_of: TextsOf = iter
) -> OwnVocabulary:
    """Subwords of the lines that `sample` takes from the split, or the symbols of all its texts."""
    data = training.data
    if data.vocabulary != "subword":
        return _symbol_vocabulary(training, texts_of)

    def write(folder: Path) -> None:
        lines = sample()
        note(f"Building a vocabulary from {sum(map(len, lines)):,} characters of {data.train}")
        vocabulary = Vocabulary.train(lines, data.vocab_size, data.split_punctuation)
        (folder / "vocabulary.model").write_bytes(vocabulary.model)

    library = [TRAINER_OPTIONS, version("sentencepiece")]
    key = [training.key, data.vocab_size, data.split_punctuation, library]
    return Vocabulary((cached("vocabulary", key, write) / "vocabulary.model").read_bytes())


def _symbol_vocabulary(training: TrainingSplit, texts_of: TextsOf) -> SymbolVocabulary:
    data = training.data

    def write(folder: Path) -> None:
        # Before cleaning, so that runs which differ in that share a vocabulary.
        pairs = (pair for pair, fate in training if fate not in ("empty", "held_out"))
        texts = chain.from_iterable((data.source_prefix, *texts_of(pair)) for pair in pairs)
        vocabulary = SymbolVocabulary.train(texts, data.vocab_size, data.vocabulary)
        (folder / "vocabulary.model").write_bytes(vocabulary.model)

    key = [training.key, data.vocab_size, data.vocabulary, data.source_prefix]
    return SymbolVocabulary((cached("vocabulary", key, write) / "vocabulary.model").read_bytes())


def vocabulary_of_texts(training: TrainingSplit, texts_of: TextsOf) -> OwnVocabulary:
    """The vocabulary of the texts in the examples that are trained on, which may be long."""

    def sample() -> list[str]:
        characters = sum(len(text) for pair in training.kept() for text in texts_of(pair))
        texts = (text for pair in training.kept() for text in texts_of(pair))
        stretches = (stretch for text in texts for stretch in _STRETCH.findall(text))
        return list(islice(stretches, 0, None, characters // _SAMPLE_CHARACTERS + 1))

    return build_vocabulary(training, sample, texts_of)
