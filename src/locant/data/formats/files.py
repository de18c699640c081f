"""Picks a file's reader by its extension, and lines up files that belong together."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path

from locant.data.formats.delimited import read_csv, read_tsv
from locant.data.formats.iwslt import without_talk_tags
from locant.data.formats.records import JSON_LINES, read_json, read_parquet
from locant.data.formats.sides import Side
from locant.data.formats.text import STDIN, extension, lines, name_of, opening, rereadable
from locant.data.formats.tmx import read_tmx
from locant.data.formats.treebank import read_conllu
from locant.data.formats.wmt import (
    read_sgml,
    read_xml,
    require_same_segments,
    sgml_documents,
    xml_documents,
)
from locant.errors import InputError
from locant.nouns import count_of

Row = tuple[str, ...]

ONE_SIDED = {".sgm": read_sgml, ".sgml": read_sgml, ".conllu": read_conllu}
_TABLES = {
    ".tsv": read_tsv,
    ".csv": read_csv,
    **dict.fromkeys(JSON_LINES, read_json),
    ".parquet": read_parquet,
    ".xml": read_xml,
    ".tmx": read_tmx,
}
# Several formats share the ending .xml. IWSLT's and NIST's have the segments of WMT's SGML.
_XML_ROOTS = {"tmx": ".tmx"} | dict.fromkeys(("mteval", "srcset", "refset", "tstset"), ".sgm")
# How far a file is read past the end of a shorter one, only to say by how much they differ.
_SURPLUS_LINES, _SURPLUS_CHARACTERS = 100_000, 10_000_000


def read_sentences(path: Path, side: Side) -> Iterator[str]:
    """One side of any file, blank lines and all. An unknown extension means plain text."""
    (path, kind), empty = _with_format(path), True
    if kind in _TABLES:
        texts: Iterator[str] = (text for (text,) in _TABLES[kind](path, [side]))
    elif kind in ONE_SIDED:
        texts = ONE_SIDED[kind](path)
    else:
        texts = without_talk_tags(path, lines(path))
    for text in texts:
        empty = False
        yield _tidy(text)
    if empty and path != STDIN:
        raise InputError(f"no sentences in {path}.")


def read_table(path: Path, sides: Sequence[Side]) -> Iterator[Row]:
    """Several sides of one file. An unknown extension means TSV."""
    path, kind = _with_format(rereadable(path))
    if kind in ONE_SIDED:
        raise InputError(f"{path} holds one language. Name both files, as in SOURCE,TARGET.")
    if kind not in _TABLES and not _looks_like_tsv(path):
        raise InputError(
            f"{path} is in no format that holds sentence pairs. locant reads {', '.join(_TABLES)}, "
            "or a file for each language, named as SOURCE,TARGET."
        )
    rows = _TABLES.get(kind, read_tsv)(path, sides)
    return _up_to_last_text((tuple(map(_tidy, row)) for row in rows), [path])


def read_parallel(paths: Sequence[Path], sides: Sequence[Side]) -> Iterator[Row]:
    """Line n of every file, side by side. Files of unequal length are refused."""
    yield from _up_to_last_text(_aligned(paths, sides), paths)
    if all(p.is_file() and ONE_SIDED.get(_with_format(p)[1]) is read_sgml for p in paths):
        require_same_segments(paths)


def read_documents(path: Path, side: Side) -> list[str] | None:
    """Each sentence's document, if the file's format names them."""
    if not path.is_file():
        return None
    path, kind = _with_format(path)
    if kind == ".xml":
        return xml_documents(path, side)
    names = sgml_documents(path) if ONE_SIDED.get(kind) is read_sgml else []
    return names if any(names) else None


def _with_format(path: Path) -> tuple[Path, str]:
    """The file to read, and the extension that stands for its format."""
    if (kind := extension(path)) != ".xml":
        return path, kind
    root = re.search(r"<(\w+)", opening(path := rereadable(path)))
    return path, _XML_ROOTS.get(root[1] if root else "", kind)


def _looks_like_tsv(path: Path) -> bool:
    """Whether the first lines have a tab that is more than indentation. An empty file may."""
    filled = list(filter(None, map(str.strip, islice(lines(path), 20))))
    return not filled or any("\t" in line for line in filled)


def _tidy(text: str) -> str:
    """The sentence on one line, though a table's cell may hold line breaks."""
    return text.strip().replace("\n", " ")


def _aligned(paths: Sequence[Path], sides: Sequence[Side]) -> Iterator[Row]:
    lengths, shared, surplus, over = [0] * len(paths), 0, 0, ""
    for number, row in enumerate(zip_longest(*map(read_sentences, paths, sides)), start=1):
        for i, text in enumerate(row):
            # Blank lines at the end could hide a missing line, so they do not count.
            if text or (text == "" and _may_be_blank(sides[i], row, sides)):
                lengths[i] = number
        if None not in row:
            shared = number
            yield row
            continue
        surplus += sum(map(len, filter(None, row)))
        if number - shared > _SURPLUS_LINES or surplus > _SURPLUS_CHARACTERS:
            lengths = [n if text is None else number for n, text in zip(lengths, row, strict=True)]
            over = "at least "
            break
    if min(lengths) < max(lengths):
        short, long = (lengths.index(pick(lengths)) for pick in (min, max))
        raise InputError(
            f"{name_of(paths[short])} has {count_of(lengths[short], 'lines')}, "
            f"but {name_of(paths[long])} has "
            f"{over}{lengths[long]}, not counting blank ones at the end. "
            "They must pair up line by line."
        )


def _may_be_blank(side: Side, row: Sequence[str | None], sides: Sequence[Side]) -> bool:
    """A system's output may really be empty, and a reference may leave a sentence to another."""
    if side.role == "hypothesis":
        return any(row)
    return any(text for text, other in zip(row, sides, strict=True) if other.role == side.role)


def _up_to_last_text(rows: Iterable[Row], paths: Sequence[Path]) -> Iterator[Row]:
    blanks, empty = 0, True
    for row in rows:
        if any(row):
            for _ in range(blanks):
                yield ("",) * len(row)
            yield row
            blanks, empty = 0, False
        else:
            blanks += 1
    if empty:
        raise InputError(f"no sentences in {' and '.join(map(name_of, paths))}.")
