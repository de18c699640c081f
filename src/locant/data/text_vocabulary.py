"""Builds a vocabulary from texts of any length, once for each training corpus."""

import re
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

from locant.config.schema import DataConfig
from locant.data.cache import cached
from locant.data.vocabulary import TRAINER_OPTIONS, Vocabulary
from locant.terminal import note

_SAMPLE_CHARACTERS = 100_000_000
# SentencePiece skips a line of over 4,192 bytes in silence, and a character has up to four.
_STRETCH = re.compile(r"\S[^\n]{0,999}(?!\S)|\S{1000}")


def build_vocabulary(key: Any, texts: Callable[[], Iterable[str]], data: DataConfig) -> Vocabulary:
    """`key` changes whenever the texts may have. They are read twice."""

    def write(folder: Path) -> None:
        stride = sum(map(len, texts())) // _SAMPLE_CHARACTERS + 1
        sample = list(islice(_stretches(texts()), 0, None, stride))
        note(f"Building a vocabulary from {sum(map(len, sample)):,} characters of {data.train}")
        vocabulary = Vocabulary.train(sample, data.vocab_size, data.split_punctuation)
        (folder / "vocabulary.model").write_bytes(vocabulary.model)

    library = [TRAINER_OPTIONS, version("sentencepiece")]
    folder = cached("vocabulary", [key, data.vocab_size, data.split_punctuation, library], write)
    return Vocabulary((folder / "vocabulary.model").read_bytes())


def _stretches(texts: Iterable[str]) -> Iterator[str]:
    return (stretch for text in texts for stretch in _STRETCH.findall(text))
