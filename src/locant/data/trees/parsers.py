"""What `data.parser` names: the toy grammar, or a spaCy pipeline that is installed as a package."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib.metadata import entry_points
from typing import Any, Protocol

from locant.data.formats.text import composed
from locant.data.synthetic.toy import toy_heads
from locant.data.trees.tree import Tree
from locant.errors import InputError

TOY = "toy"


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

    The name may come from a stranger's run folder, and `spacy.load` would take a path, or import
    any package.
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
