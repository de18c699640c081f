"""The trees of a corpus's sources: read from its treebank or parsed, and then cached."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from locant.config.schema import DataConfig
from locant.data.cache import cached
from locant.data.corpus import Corpus, is_synthetic
from locant.data.formats.treebank_trees import read_trees
from locant.data.trees.parsers import TOY, Parser, open_parser
from locant.data.trees.tree import Tree
from locant.errors import InputError
from locant.system.terminal import counted, warn

TREEBANK = "a treebank"
_PARSED_AT_ONCE = 256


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
