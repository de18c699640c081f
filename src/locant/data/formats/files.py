"""Picks a file's reader by its extension, and lines up files that belong together."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from locant.data.formats.delimited import read_csv, read_tsv
from locant.data.formats.records import JSON_LINES, read_json_lines, read_parquet
from locant.data.formats.sides import Side
from locant.data.formats.text import STDIN, extension, lines, name_of
from locant.data.formats.treebank import read_conllu
from locant.data.formats.wmt import read_sgml, read_xml, require_same_segments
from locant.errors import InputError

Row = tuple[str, ...]

ONE_SIDED = {".sgm": read_sgml, ".sgml": read_sgml, ".conllu": read_conllu, ".txt": lines}
_TABLES = {
    ".tsv": read_tsv,
    ".csv": read_csv,
    **dict.fromkeys(JSON_LINES, read_json_lines),
    ".parquet": read_parquet,
    ".xml": read_xml,
}


def read_sentences(path: Path, side: Side) -> Iterator[str]:
    """One side of any file, blank lines and all. An unknown extension means plain text."""
    kind, empty = extension(path), True
    if kind in _TABLES:
        texts: Iterator[str] = (text for (text,) in _TABLES[kind](path, [side]))
    else:
        texts = ONE_SIDED.get(kind, lines)(path)
    for text in texts:
        empty = False
        yield _tidy(text)
    if empty and path != STDIN:
        raise InputError(f"no sentences in {path}.")


def read_table(path: Path, sides: Sequence[Side]) -> Iterator[Row]:
    """Several sides of one file. An unknown extension means TSV."""
    rows = _TABLES.get(extension(path), read_tsv)(path, sides)
    return _up_to_last_text((tuple(map(_tidy, row)) for row in rows), [path])


def read_parallel(paths: Sequence[Path], sides: Sequence[Side]) -> Iterator[Row]:
    """Line n of every file, side by side. Files of unequal length are refused."""
    yield from _up_to_last_text(_aligned(paths, sides), paths)
    if all(ONE_SIDED.get(extension(path)) is read_sgml and path.is_file() for path in paths):
        require_same_segments(paths)


def _tidy(text: str) -> str:
    """The sentence on one line, though a table's cell may hold line breaks."""
    return text.strip().replace("\n", " ")


def _aligned(paths: Sequence[Path], sides: Sequence[Side]) -> Iterator[Row]:
    lengths = [0] * len(paths)
    for number, row in enumerate(zip_longest(*map(read_sentences, paths, sides)), start=1):
        for i, text in enumerate(row):
            # Blank lines at the end could hide a missing line, so they do not count. A system's
            # last output, though, may really be empty.
            if text or (text == "" and sides[i].role == "hypothesis" and any(row)):
                lengths[i] = number
        if None not in row:
            yield row
    if min(lengths) < max(lengths):
        short, long = (lengths.index(pick(lengths)) for pick in (min, max))
        raise InputError(
            f"{name_of(paths[short])} has {lengths[short]} lines, but {name_of(paths[long])} has "
            f"{lengths[long]}, not counting blank ones at the end. They must pair up line by line."
        )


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
