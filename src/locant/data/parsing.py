"""Dependency trees of a corpus's sources, read from a treebank or parsed, and then cached."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Protocol

from locant.config.schema import DataConfig
from locant.data.cache import cached
from locant.data.corpus import Corpus, is_synthetic
from locant.data.formats.text import composed
from locant.data.formats.treebank import read_trees
from locant.data.synthetic.toy import toy_heads
from locant.data.trees import Tree
from locant.errors import InputError
from locant.system.terminal import counted, warn

TOY = "toy"
TREEBANK = "a treebank"
_PARSED_AT_ONCE = 256


class Parser(Protocol):
    label: str  # its name and version

    def parse(self, texts: Iterable[str], where: str, at_once: int) -> Iterator[Tree]:
        """A tree for each text, blank ones too. Reads no more than `at_once` texts ahead."""


def open_parser(name: str) -> Parser:
    return _Toy() if name == TOY else _Spacy(name)


class _Toy:
    label = "the toy grammar"

    def parse(self, texts: Iterable[str], where: str, at_once: int) -> Iterator[Tree]:
        for line, text in enumerate(texts, start=1):
            words = text.split()
            try:
                heads = toy_heads(words) if words else []
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"{where}, line {line}: the toy grammar cannot parse it: {error}."
                ) from None
            yield Tree.of(text, words, heads)


class _Spacy:
    """A spaCy pipeline that an installed package declares.

    The name may come from a downloaded run folder, so it is not given to `spacy.load`, which would
    accept a path or import any package.
    """

    def __init__(self, name: str) -> None:
        installed = entry_points(group="spacy_models")
        if name not in installed.names:
            raise InputError(
                f"data.parser={name!r} is neither {TOY!r} nor an installed spaCy pipeline "
                f"(installed: {', '.join(sorted(installed.names)) or 'none'}). Install locant's "
                "extra 'spacy' and a pipeline, as with 'python -m spacy download en_core_web_sm'."
            )
        self._package = installed[name]
        self.label = f"{name} {self._package.dist.version}" if self._package.dist else name

    @cached_property
    def _pipeline(self) -> Any:
        try:
            return self._package.load().load(exclude=["ner", "lemmatizer"])
        except (ImportError, OSError, ValueError) as error:
            raise InputError(f"cannot load the spaCy pipeline {self.label}: {error}") from None

    def parse(self, texts: Iterable[str], where: str, at_once: int) -> Iterator[Tree]:
        # spaCy makes a token of any whitespace other than a single space.
        normalised = ((" ".join(composed(text).split()), text) for text in texts)
        for words, text in self._pipeline.pipe(normalised, as_tuples=True, batch_size=at_once):
            if not words.has_annotation("DEP"):
                raise InputError(f"the spaCy pipeline {self.label} has no dependency parser.")
            heads = [0 if word.head.i == word.i else word.head.i + 1 for word in words]
            yield Tree.of(text, [word.text for word in words], heads)


class SourceTrees:
    """A tree for each pair, in order. They come from the corpus if it has any, or else a parser."""

    def __init__(self, corpus: Corpus, name: str, data: DataConfig) -> None:
        if treebank := corpus.treebank():
            self.origin, trees = TREEBANK, read_trees(treebank)
        else:
            parser = parser_for(name, data)
            sources = (pair.source for pair in corpus)
            self.origin, trees = parser.label, parser.parse(sources, name, _PARSED_AT_ONCE)

        def build(folder: Path) -> None:
            with (folder / "trees.jsonl").open("wb") as file:
                file.writelines(tree_lines(counted(trees, f"Trees of {name}")))

        self.path = cached("trees", [corpus.fingerprint(), self.origin], build) / "trees.jsonl"

    def __iter__(self) -> Iterator[Tree]:
        return load_trees(self.path)


def parser_for(name: str, data: DataConfig) -> Parser:
    """The parser for the raw text called `name`."""
    if not data.parser and not is_synthetic(data.train):
        raise InputError(
            f"the position scheme needs dependency trees, and {name} has none. Give the source as "
            "a .conllu file, or train with a parser, as in --config.data.parser=en_core_web_sm."
        )
    return open_parser(data.parser or TOY)


def warn_of_other_origin(name: str, origin: str, in_training: str) -> None:
    if origin != in_training:
        warn(
            f"the trees of {name} come from {origin}, and those of training from {in_training}. "
            "They may attach words by other rules."
        )


def tree_lines(trees: Iterable[Tree]) -> Iterator[bytes]:
    """The trees as JSON Lines, which is part of the run folder's format."""
    return (json.dumps(tree._asdict(), ensure_ascii=False).encode() + b"\n" for tree in trees)


def trees_hash(trees: Iterable[Tree]) -> str:
    """The hash of the file that would hold these trees."""
    return hashlib.sha256(b"".join(tree_lines(trees))).hexdigest()


def load_trees(path: Path) -> Iterator[Tree]:
    with path.open("rb") as file:
        yield from (Tree(**json.loads(line)) for line in file)
