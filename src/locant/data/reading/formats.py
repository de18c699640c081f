"""Picks a file's reader by its extension, and lines up files that belong together."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from locant.data.reading.delimited import read_csv, read_tsv
from locant.data.reading.records import read_json_lines, read_parquet
from locant.data.reading.sides import Side
from locant.data.reading.text import extension, lines, name_of
from locant.data.reading.treebank import read_conllu
from locant.data.reading.wmt import read_sgml, read_xml
from locant.errors import InputError

Row = tuple[str, ...]

ONE_SIDED = {".sgm": read_sgml, ".sgml": read_sgml, ".conllu": read_conllu, ".txt": lines}
_TABLES = {
    ".tsv": read_tsv,
    ".csv": read_csv,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".json": read_json_lines,
    ".parquet": read_parquet,
    ".xml": read_xml,
}


def read_sentences(path: Path, side: Side) -> Iterator[str]:
    """One side of any file, blank lines and all. An unknown extension means plain text."""
    kind = extension(path)
    if kind in _TABLES:
        return (_tidy(text) for (text,) in _TABLES[kind](path, [side]))
    return map(_tidy, ONE_SIDED.get(kind, lines)(path))


def read_table(path: Path, sides: Sequence[Side]) -> Iterator[Row]:
    """Several sides of one file. An unknown extension means TSV."""
    rows = _TABLES.get(extension(path), read_tsv)(path, sides)
    return _up_to_last_text((tuple(map(_tidy, row)) for row in rows), [path])


def read_parallel(paths: Sequence[Path], sides: Sequence[Side]) -> Iterator[Row]:
    """Line n of every file, side by side. Files of unequal length are refused."""
    return _up_to_last_text(_aligned(paths, sides), paths)


def _tidy(text: str) -> str:
    """A table's cell may hold line breaks, but a sentence is always written as one line."""
    return text.strip().replace("\n", " ")


def _aligned(paths: Sequence[Path], sides: Sequence[Side]) -> Iterator[Row]:
    last_text, last_line, gap = ([0] * len(paths) for _ in range(3))
    rows = zip_longest(*map(read_sentences, paths, sides))
    for number, row in enumerate(rows, start=1):
        for i, text in enumerate(row):
            if text is not None:
                last_line[i] = number
            if text:
                last_text[i] = number
            elif any(row):
                gap[i] = gap[i] or number
        if None not in row:
            yield row

    shortest, longest = last_line.index(min(last_line)), last_text.index(max(last_text))
    if last_line[shortest] < last_text[longest]:
        raise InputError(
            f"{name_of(paths[shortest])} has {last_line[shortest]} lines, but "
            f"{name_of(paths[longest])} has {last_text[longest]}. They must pair up line by line."
        )
    # A stray blank line in one file and a blank last line in another also give equal counts.
    early = last_text.index(min(last_text))
    if gap[longest] and last_text[early] < last_text[longest]:
        raise InputError(
            f"{name_of(paths[longest])}, line {gap[longest]}: this blank line may shift all that "
            f"follows, because the text ends at line {last_text[longest]} here and at line "
            f"{last_text[early]} in {name_of(paths[early])}."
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
