"""What a CORPUS string names: a named set, a prefix, two files, one table, or several such."""

import atexit
import functools
import glob
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Protocol

from locant.data.corpora import multi30k, scan
from locant.data.corpora.tfds import export
from locant.data.formats.files import ONE_SIDED, read_parallel, read_table
from locant.data.formats.sides import Side
from locant.data.formats.text import COMPRESSED, STDIN, extension, open_bytes
from locant.data.synthetic import toy
from locant.errors import InputError, unknown
from locant.files import file_hash, json_hash
from locant.terminal import note_once

_NAMED_SETS = ("multi30k", "scan", "tfds", "toy")
_TASKS_OF_SETS = {
    "multi30k": "translation",
    "scan": "translation",
    "wikitext2": "language_model or masked_lm",
    "scitldr": "summarisation",
    "glue": "classification",
    "digits": "images",
}


class Pair(NamedTuple):
    source: str
    target: str


class Corpus(Protocol):
    def __iter__(self) -> Iterator[Pair]: ...

    def fingerprint(self) -> str:
        """Changes whenever the pairs may have, and is quick to compute."""

    def treebank(self) -> Path | None:
        """The CoNLL-U file that holds the sources, if one does."""
        return None


@dataclass(frozen=True)
class _Files(Corpus):
    paths: tuple[Path, ...]
    sides: tuple[Side, Side]

    def __iter__(self) -> Iterator[Pair]:
        if len(self.paths) == 1:
            return map(Pair._make, read_table(self.paths[0], self.sides))
        return map(Pair._make, read_parallel(self.paths, self.sides))

    def fingerprint(self) -> str:
        return json_hash([self.sides, [(file_hash(path), path.suffixes) for path in self.paths]])

    def treebank(self) -> Path | None:
        return self.paths[0] if len(self.paths) == 2 and is_treebank(self.paths[0]) else None


@dataclass(frozen=True)
class _Scan(Corpus):
    path: Path

    def __iter__(self) -> Iterator[Pair]:
        return map(Pair._make, scan.read(self.path))

    def fingerprint(self) -> str:
        return json_hash(["scan", file_hash(self.path)])


@dataclass(frozen=True)
class _Toy(Corpus):
    split: str

    def __iter__(self) -> Iterator[Pair]:
        return (Pair(sentence.source, sentence.target) for sentence in toy.sentences(self.split))

    def fingerprint(self) -> str:
        return json_hash(list(self))


@dataclass(frozen=True)
class _Tfds(Corpus):
    folder: Path

    def __iter__(self) -> Iterator[Pair]:
        return map(Pair._make, export.read(self.folder))

    def fingerprint(self) -> str:
        return json_hash(["tfds", export.content_hash(self.folder)])


@dataclass(frozen=True)
class _Joined(Corpus):
    parts: tuple[Corpus, ...]

    def __iter__(self) -> Iterator[Pair]:
        return chain.from_iterable(self.parts)

    def fingerprint(self) -> str:
        return json_hash([part.fingerprint() for part in self.parts])


def is_synthetic(name: str) -> bool:
    return any(part.startswith("toy:") for part in name.split("+"))


def is_treebank(path: Path) -> bool:
    return extension(path) == ".conllu"


def open_corpus(name: str, source_lang: str, target_lang: str) -> Corpus:
    """A+B is one corpus after another, and * matches tables, unless the name is found as it is."""
    try:
        return _open_one(name, source_lang, target_lang)
    except InputError:
        pattern = str(Path(name).expanduser())
        parts = name.split("+") if "+" in name else sorted(glob.glob(pattern))  # noqa: PTH207
        if not ("+" in name or "*" in name) or parts in ([], [pattern]) or not all(parts):
            raise
    return _Joined(tuple(open_corpus(part, source_lang, target_lang) for part in parts))


def _open_one(name: str, source_lang: str, target_lang: str) -> Corpus:
    sides = Side("source", source_lang), Side("target", target_lang)
    family, colon, split = name.partition(":")
    if colon and family == "toy":
        if split not in toy.SPLITS:
            raise unknown("split of toy", split, toy.SPLITS)
        return _Toy(split)
    if colon and family == "scan":
        return _Scan(scan.find(split))
    if colon and family == "tfds":
        return _Tfds(export.find(split, source_lang, target_lang))
    if colon and family == "multi30k":
        paths = [multi30k.find(split, side.language) for side in sides]
    else:
        paths = _paths(name, source_lang, target_lang)
    if len(paths) == 2 and source_lang == target_lang and paths[0] == paths[1]:
        raise InputError(f"data.source_lang and data.target_lang both choose {paths[0]}.")
    return _Files(tuple(map(rereadable, paths)), sides)


def _paths(name: str, source_lang: str, target_lang: str) -> list[Path]:
    path = Path(name).expanduser()
    if is_readable(path):
        if path.suffix[1:] in (source_lang, target_lang):
            raise InputError(f"{name} is one side of a corpus. Give {path.with_suffix('')}.")
        return [path]
    two = [Path(part).expanduser() for part in name.split(",")]
    if len(two) == 2 and all(map(is_readable, two)):
        swapped = f".{target_lang}" in two[0].suffixes and f".{source_lang}" in two[1].suffixes
        if swapped and source_lang != target_lang:
            raise InputError(
                f"{name} is in the order {target_lang},{source_lang}, but data.source_lang is "
                f"{source_lang}. Swap the files or the languages."
            )
        return two
    source, target = _with_language(path, source_lang), _with_language(path, target_lang)
    if source and target:
        return [source, target]

    if source or target:
        missing = f"{name}.{target_lang if source else source_lang}"
        raise InputError(f"found {source or target}, but not {missing}.")
    if len(two) == 2:
        raise InputError(f"{next(p for p in two if not is_readable(p))} is not a file.")
    refuse_other_tasks_set(name)
    raise InputError(
        f"cannot find the corpus {name!r}. There is no such file, and no {name}.{source_lang} "
        f"with {name}.{target_lang}. Named sets are {', '.join(_NAMED_SETS)}, as in toy:train."
    )


def refuse_other_tasks_set(name: str) -> None:
    """For a name that the task at hand could not find."""
    family, colon, _ = name.partition(":")
    if colon and family in _TASKS_OF_SETS:
        raise InputError(f"{name} is a set for task={_TASKS_OF_SETS[family]}. Set --config.task.")


def is_readable(path: Path) -> bool:
    return path == STDIN or (path.exists() and not path.is_dir())


def _with_language(prefix: Path, language: str) -> Path | None:
    endings = [
        f".{language}{kind}{packing}".lower()
        for kind in ("", *ONE_SIDED)
        for packing in ("", *COMPRESSED)
    ]
    siblings = sorted(prefix.parent.iterdir()) if prefix.parent.is_dir() else []
    found = [
        path
        for ending in endings
        for path in siblings
        if path.name.startswith(prefix.name) and path.name[len(prefix.name) :].lower() == ending
    ]
    if len(found) > 1:
        note_once(f"Reading {found[0]}, and not {found[1]}.")
    return found[0] if found else None


def rereadable(path: Path) -> Path:
    return path if path != STDIN and path.is_file() else _copy_of_pipe(path)


@functools.cache
def _copy_of_pipe(pipe: Path) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="locant-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    copy = folder / ("standard input" if pipe == STDIN else pipe.name)
    with open_bytes(pipe) as stream, copy.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return copy
