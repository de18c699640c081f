"""TSV and CSV, as the sides of sentence pairs or as records under a header."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from locant.data.formats.records import Numbered, header_names
from locant.data.formats.sides import Side, is_header, named_columns, numbered_columns
from locant.data.formats.text import error_at, extension, name_of, raw_lines
from locant.nouns import count_of
from locant.system.terminal import note_once

_Row = tuple[int, list[str]]  # a row's first line, and its cells
_NumberedRows = Iterator[_Row]
_DELIMITERS = ",;\t"
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")
_TITLE_ROWS = 5
_SAMPLE_LINES = 200
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_ALL_QUOTED = re.compile(rf"{_QUOTED.pattern}(?:\t{_QUOTED.pattern})+")
_COLUMN_NAME = re.compile(r"\s*(?!(nan|inf|infinity)\b)[^\W\d][\w-]*( [\w-]+)?\s*|", re.IGNORECASE)
# Tatoeba's pairs have no header. They come with a licence, or each sentence after its number.
_TATOEBA = {r"[^\t]*\t[^\t]*\tCC[ -]?(BY|0)[^\t]*": (0, 1), r"\d+\t[^\t]*\t\d+\t[^\t]*": (1, 3)}


def read_tsv(path: Path, sides: Sequence[Side]) -> Iterator[list[str]]:
    rows = _tsv_rows(path, raw_lines(path), lambda row: is_header(row, sides), sides[0].unquote)
    return _select(path, rows, sides, "tab")


def read_csv(path: Path, sides: Sequence[Side]) -> Iterator[list[str]]:
    text = raw_lines(path)
    sample = list(islice(text, _SAMPLE_LINES))
    delimiter = _delimiter(path, sample, sides)
    # A space after a delimiter belongs to an answer, unless the first row is padded that way.
    keep_spaces = sides[0].verbatim and f"{delimiter} " not in "".join(sample[:1])
    rows = _csv_rows(path, chain(sample, text), delimiter, keep_spaces=keep_spaces)
    return _select(path, rows, sides, repr(delimiter))


def table_records(path: Path, needed: Sequence[str], unquote: bool = True) -> Numbered:
    """Yields the rows under a header with the fields `needed`. Any file but a .csv is TSV."""
    text = raw_lines(path)
    top = list(islice(text, _TITLE_ROWS + 1))
    if extension(path) == ".csv":
        delimiter = max(_DELIMITERS, key=lambda each: _names_found(path, top, each, needed))
        rows = _csv_rows(path, chain(top, text), delimiter)
    else:
        rows = _tsv_rows(
            path, chain(top, text), lambda row: set(needed) <= set(map(str.lower, row)), unquote
        )
    # Blank rows and titles, which have one filled cell, may come before the header.
    filled = (item for item in rows if "".join(item[1]).strip())
    if (first := next(filled, None)) is None:
        return
    near = islice(chain([first], filled), _TITLE_ROWS + 1)
    number, row = next(
        (item for item in near if sum(map(bool, map(str.strip, item[1]))) > 1), first
    )
    try:
        names = header_names(row, needed)
    except ValueError as error:
        raise error_at(path, number, f"as the header, it {error}") from None
    if number > first[0]:
        note_once(f"{name_of(path)}: read line {number} as a header, and what is above as a title.")
    yield from under_header(path, rows, names)


def tab_rows(text: Iterable[str]) -> _NumberedRows:
    """Splits each line at its tabs. Quotes have no special meaning."""
    return ((number, line.split("\t")) for number, line in enumerate(text, start=1))


def under_header(
    path: Path, rows: Iterable[tuple[int, list[str]]], names: Sequence[str]
) -> Numbered:
    """Yields the rows as records. Skipping blank ones is safe, as a row is a whole example."""
    for number, row in rows:
        if "".join(row).strip():
            if len(row) != len(names):
                found, expected = count_of(len(row), "fields"), f"{len(names)} ({', '.join(names)})"
                raise error_at(path, number, f"{found}, but expected {expected}")
            if [cell.strip().lower() for cell in row] == list(names):
                raise error_at(path, number, "the header stands here again")
            yield number, dict(zip(names, row, strict=True))


def _tsv_rows(
    path: Path, text: Iterator[str], names_columns: Callable[[list[str]], bool], unquote: bool
) -> _NumberedRows:
    """Splits at tabs. If the header or all first rows are fully quoted, it parses them as CSV."""
    sample = list(islice(text, _SAMPLE_LINES))
    filled = [line.strip() for line in sample if line.strip()]
    first = next((line for line in filled if "\t" in line), "")
    quoted_header = _ALL_QUOTED.fullmatch(first) and names_columns(first[1:-1].split('"\t"'))
    if quoted_header or (len(filled) > 1 and all(map(_ALL_QUOTED.fullmatch, filled))):
        note_once(f"{name_of(path)}: its fields are quoted, so it is read as CSV with tabs.")
        return _csv_rows(path, chain(sample, text), "\t")
    rows = tab_rows(chain(sample, text))
    return _unquoted(rows) if unquote else rows


def _unquoted(rows: _NumberedRows) -> _NumberedRows:
    """Undoes the quoting of pandas and Excel. After a stray quote, all quotes are read as text."""
    for number, row in rows:
        if not all(_QUOTED.fullmatch(cell.strip()) for cell in row if '"' in cell):
            yield from chain([(number, row)], rows)
            return
        yield number, [c.strip()[1:-1].replace('""', '"') if c.count('"') > 2 else c for c in row]


def _csv_rows(
    path: Path, text: Iterable[str], delimiter: str, strict: bool = True, keep_spaces: bool = False
) -> _NumberedRows:
    # The csv module would end a row at a stray CR. NUL can stand in, as no line holds one.
    text = (line.replace("\r", "\0") for line in text)
    # It can skip the spaces before a quoted field, but refuses those after one.
    spaced = re.compile(f'((?:^|{delimiter}) *+"(?:[^"]|"")*+") +(?={delimiter}|$)')
    text = (spaced.sub(r"\1", line if keep_spaces else line.strip(" ")) + "\n" for line in text)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=not keep_spaces, strict=strict)
    start = 1
    try:
        for row in reader:
            yield start, [cell.replace("\0", "\r") for cell in row]
            start = reader.line_num + 1
    except csv.Error as error:
        raise error_at(path, start, f"broken CSV, perhaps an unpaired quote ({error})") from None


def _delimiter(path: Path, sample: list[str], sides: Sequence[Side]) -> str:
    """The delimiter that gives a header, or else the same number of fields in the most rows."""
    widths, regular_rows = {}, {}
    for delimiter in _DELIMITERS:
        rows = [row for _, row in _csv_rows(path, sample, delimiter, strict=False) if len(row) > 1]
        if any(is_header(row, sides) for row in rows[: _TITLE_ROWS + 1]):
            return delimiter
        counts = Counter(map(len, rows)).most_common(1) or [(1, 0)]
        widths[delimiter], regular_rows[delimiter] = counts[0]
    best, second, _ = sorted(_DELIMITERS, key=lambda delimiter: -regular_rows[delimiter])
    if not regular_rows[best] == regular_rows[second] > 0:
        return best
    if best == "," and widths[best] != widths[second]:
        return second  # commas are also common in sentences and in decimal numbers
    cause = f"either {best!r} or {second!r} could separate the fields. Add a header"
    raise error_at(path, 1, cause)


def _names_found(path: Path, top: list[str], delimiter: str, needed: Sequence[str]) -> int:
    rows = _csv_rows(path, top, delimiter, strict=False)
    return max((sum(c.strip().lower() in needed for c in row) for _, row in rows), default=0)


def _select(
    path: Path, rows: _NumberedRows, sides: Sequence[Side], separator: str
) -> Iterator[list[str]]:
    """Yields the sides' cells in each row, all of which must have the same number of cells."""
    top = list(islice(rows, _TITLE_ROWS + 1))
    if (found := _find_header(top, sides)) is not None:
        (number, header), top = top[found], top[found + 1 :]
        try:
            chosen = numbered_columns(header, sides) or named_columns(header, sides)
        except ValueError as error:
            raise error_at(path, number, str(error)) from None
        above = ", and what is above it as a title" if found else ""
        note_once(f"{name_of(path)}: read line {number} as a header{above}.")
        width, rule = len(header), "as in the header"
    else:
        chosen, width, rule = _columns_without_header(_filled(top), sides)
        if len(sides) < width or (sides[0].column and sides[0].number != chosen[0]):
            read = [f"column {i + 1} as the {s.role}" for s, i in zip(sides, chosen, strict=True)]
            note_once(f"{name_of(path)} has no header. Reading {' and '.join(read)}.")

    for number, row in chain(top, rows):
        if not "".join(row).strip():
            row = [""] * width
        if len(row) != width:
            fields = count_of(len(row), f"{separator}-separated fields")
            raise error_at(path, number, f"{fields}, but expected {width}, {rule}")
        yield [row[index] for index in chosen]


def _filled(rows: Iterable[_Row]) -> list[list[str]]:
    return [row for _, row in rows if "".join(row).strip()]


def _columns_without_header(
    rows: list[list[str]], sides: Sequence[Side]
) -> tuple[list[int], int, str]:
    """The sides' columns, the table's width, and the reason for that width in words."""
    widths, as_above = Counter(map(len, rows)).most_common(1), "as in the first rows"
    width = widths[0][0] if widths else 1
    if len(sides) == 1 and all(len(row) == 1 for row in rows):
        return [0], 1, as_above
    if chosen := numbered_columns([""] * width, sides):
        return chosen, width, as_above
    for pattern, columns in _TATOEBA.items():
        if width > columns[1] and all(re.fullmatch(pattern, "\t".join(row)) for row in rows):
            return [columns[side.role != "source"] for side in sides], width, as_above
    rule = "the source and the target, since no header was recognised"
    if width > 2 and len(sides) == 1:
        rule += ". Add a header that names the columns"
    elif width > 2:
        rule += (
            ". Say which columns they are with data.columns, by number from 1 or by their names "
            "in the header, as in --config.data.columns=2,3"
        )
    return [int(side.role != "source") for side in sides], 2, rule


def _find_header(top: list[_Row], sides: Sequence[Side]) -> int | None:
    """The header's index, if there is one. Only rows with at most one cell may be above it."""
    for i, (_, row) in enumerate(top):
        filled = sum(bool(cell.strip()) for cell in row)
        if is_header(row, sides) and (filled > 1 or (i == 0 and len(sides) == 1)):
            return i
        if filled > 1:
            return i if _heads_numeric_column(row, _filled(top[i + 1 :]), sides) else None
    return None


def _heads_numeric_column(row: list[str], below: list[list[str]], sides: Sequence[Side]) -> bool:
    """Whether the row is a header, judging by a name above an unread column of numbers."""
    chosen = numbered_columns([""] * len(row), sides)
    if not (chosen and below and all(map(_COLUMN_NAME.fullmatch, row))):
        return False
    others = (cells for i, cells in enumerate(zip(row, *below, strict=False)) if i not in chosen)
    return any(name and all(map(_NUMBER.fullmatch, cells)) for name, *cells in others)
