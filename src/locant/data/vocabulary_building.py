"""Builds a vocabulary from a sample of the training text, once for each corpus."""

import re
from collections.abc import Callable, Iterable
from importlib.metadata import version
from itertools import islice
from pathlib import Path

from locant.data.cache import cached
from locant.data.corpus import Pair
from locant.data.splits import TrainingSplit
from locant.data.vocabulary import TRAINER_OPTIONS, Vocabulary
from locant.terminal import note

_SAMPLE_CHARACTERS = 100_000_000
# SentencePiece skips a line of over 4,192 bytes in silence, and a character has up to four.
_STRETCH = re.compile(r"\S[^\n]{0,999}(?!\S)|\S{1000}")


def build_vocabulary(training: TrainingSplit, sample: Callable[[], list[str]]) -> Vocabulary:
    """The vocabulary of the lines that `sample` takes from the split."""
    data = training.data

    def write(folder: Path) -> None:
        lines = sample()
        note(f"Building a vocabulary from {sum(map(len, lines)):,} characters of {data.train}")
        vocabulary = Vocabulary.train(lines, data.vocab_size, data.split_punctuation)
        (folder / "vocabulary.model").write_bytes(vocabulary.model)

    library = [TRAINER_OPTIONS, version("sentencepiece")]
    key = [training.key, data.vocab_size, data.split_punctuation, library]
    return Vocabulary((cached("vocabulary", key, write) / "vocabulary.model").read_bytes())


def vocabulary_of_texts(
    training: TrainingSplit, texts_of: Callable[[Pair], Iterable[str]]
) -> Vocabulary:
    """The vocabulary of the texts in the examples that are trained on, which may be long."""

    def sample() -> list[str]:
        characters = sum(len(text) for pair in training.kept() for text in texts_of(pair))
        texts = (text for pair in training.kept() for text in texts_of(pair))
        stretches = (stretch for text in texts for stretch in _STRETCH.findall(text))
        return list(islice(stretches, 0, None, characters // _SAMPLE_CHARACTERS + 1))

    return build_vocabulary(training, sample)
