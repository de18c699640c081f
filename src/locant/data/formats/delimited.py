"""TSV and CSV, as the sides of sentence pairs or as records under a header."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from locant.data.formats.records import Numbered, header_names
from locant.data.formats.sides import Side, columns, is_header
from locant.data.formats.text import extension, fault, lines, name_of
from locant.nouns import count_of
from locant.system.terminal import note_once

_NumberedRows = Iterator[tuple[int, list[str]]]
_TITLE_ROWS = 5
_SAMPLE_LINES = 200
_ALL_QUOTED = re.compile(r'"(?:[^"]|"")*+"(?:\t"(?:[^"]|"")*+")+')
# Tatoeba's pairs have no header. They come with a licence, or each sentence after its number.
_TATOEBA = {r"[^\t]*\t[^\t]*\tCC[ -]?(BY|0)[^\t]*": (0, 1), r"\d+\t[^\t]*\t\d+\t[^\t]*": (1, 3)}


def read_tsv(path: Path, sides: Sequence[Side]) -> Iterator[list[str]]:
    rows = _tsv_rows(path, lines(path), lambda row: is_header(row, sides))
    return _select(path, rows, sides, "tab")


def read_csv(path: Path, sides: Sequence[Side]) -> Iterator[list[str]]:
    text = lines(path)
    sample = list(islice(text, _SAMPLE_LINES))
    delimiter = _delimiter(path, sample, sides)
    return _select(path, _csv_rows(path, chain(sample, text), delimiter), sides, repr(delimiter))


def table_records(path: Path, needed: Sequence[str]) -> Numbered:
    """Yields the rows under a header with the fields `needed`. Any file but a .csv is TSV."""
    text = lines(path)
    top = list(islice(text, _TITLE_ROWS + 1))
    if extension(path) == ".csv":
        delimiter = max(",;\t", key=lambda mark: _names_found(path, top, mark, needed))
        rows = _csv_rows(path, chain(top, text), delimiter)
    else:
        rows = _tsv_rows(
            path, chain(top, text), lambda row: set(needed) <= set(map(str.lower, row))
        )
    # Above the header may stand blank rows and rows with one filled cell.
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
        raise fault(path, number, f"as the header, it {error}") from None
    if number > first[0]:
        note_once(f"{name_of(path)}: read line {number} as a header, and what is above as a title.")
    yield from under_header(path, rows, names)


def tab_rows(text: Iterable[str]) -> _NumberedRows:
    """Parts each line at its tabs. A quote is text."""
    return ((number, line.split("\t")) for number, line in enumerate(text, start=1))


def under_header(
    path: Path, rows: Iterable[tuple[int, list[str]]], names: Sequence[str]
) -> Numbered:
    """Yields the rows as records. Blank ones are skipped: a row is a whole example."""
    for number, row in rows:
        if "".join(row).strip():
            if len(row) != len(names):
                expected = f"{len(names)} ({', '.join(names)})"
                raise fault(
                    path, number, f"{count_of(len(row), 'fields')}, but expected {expected}"
                )
            if [cell.strip().lower() for cell in row] == list(names):
                raise fault(path, number, "the header stands here again")
            yield number, dict(zip(names, row, strict=True))


def _tsv_rows(
    path: Path, text: Iterator[str], names_columns: Callable[[list[str]], bool]
) -> _NumberedRows:
    """The rows. A quote is text, unless the header or all of the first rows are wholly quoted."""
    sample = list(islice(text, _SAMPLE_LINES))
    filled = [line.strip() for line in sample if line.strip()]
    first = next((line for line in filled if "\t" in line), "")
    quoted_header = _ALL_QUOTED.fullmatch(first) and names_columns(first[1:-1].split('"\t"'))
    if quoted_header or (len(filled) > 1 and all(map(_ALL_QUOTED.fullmatch, filled))):
        note_once(f"{name_of(path)}: its fields are quoted, so it is read as CSV with tabs.")
        return _csv_rows(path, chain(sample, text), "\t")
    return tab_rows(chain(sample, text))


def _csv_rows(
    path: Path, text: Iterable[str], delimiter: str, strict: bool = True
) -> _NumberedRows:
    # The csv module would end a row at a stray CR. NUL can stand in, as no line holds one.
    hidden = (line.replace("\r", "\0").strip(" ") + "\n" for line in text)
    # It skips the spaces before a quoted field, and refuses those after one.
    spaced = re.compile(f'((?:^|{delimiter}) *+"(?:[^"]|"")*+") +(?={delimiter})')
    tight = (spaced.sub(r"\1", line) for line in hidden)
    reader = csv.reader(tight, delimiter=delimiter, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for row in reader:
            yield start, [cell.replace("\0", "\r") for cell in row]
            start = reader.line_num + 1
    except csv.Error as error:
        raise fault(path, start, f"broken CSV, perhaps an unpaired quote ({error})") from None


def _delimiter(path: Path, sample: list[str], sides: Sequence[Side]) -> str:
    """The delimiter that gives a header, or else two fields in the most rows."""
    two_fields = {}
    for delimiter in ",;\t":
        rows = [row for _, row in _csv_rows(path, sample, delimiter, strict=False)]
        if any(len(row) > 1 and is_header(row, sides) for row in rows[: _TITLE_ROWS + 1]):
            return delimiter
        two_fields[delimiter] = sum(len(row) == 2 for row in rows)
    best, second, _ = sorted(two_fields, key=lambda delimiter: -two_fields[delimiter])
    if two_fields[best] == two_fields[second] > 0:
        raise fault(path, 1, f"either {best!r} or {second!r} could part the fields. Add a header")
    return best


def _names_found(path: Path, top: list[str], delimiter: str, needed: Sequence[str]) -> int:
    rows = _csv_rows(path, top, delimiter, strict=False)
    return max((sum(c.strip().lower() in needed for c in row) for _, row in rows), default=0)


def _select(
    path: Path, rows: _NumberedRows, sides: Sequence[Side], separator: str
) -> Iterator[list[str]]:
    top = list(islice(rows, _TITLE_ROWS + 1))
    if (found := _find_header(top, sides)) is not None:
        number, header = top[found]
        try:
            chosen = columns(header, sides)
        except ValueError as error:
            raise fault(path, number, str(error)) from None
        above = ", and what is above it as a title" if found else ""
        note_once(f"{name_of(path)}: read line {number} as a header{above}.")
        top, width, rule = top[found + 1 :], len(header), "as in the header"
    elif len(sides) == 1 and all(len(row) <= 1 for _, row in top):
        chosen, width, rule = [0], 1, "as in the first rows"
    else:
        places, width = _layout(top)
        chosen = [places[side.role != "source"] for side in sides]
        rule = "source and target, as no header was recognised" if width == 2 else "as at the top"
        if len(sides) < width:
            read = " and ".join(f"field {column + 1}" for column in chosen)
            note_once(f"{name_of(path)}: no header, so only {read} of {width} will be read.")

    for number, row in chain(top, rows):
        if not "".join(row).strip():
            row = [""] * width
        if len(row) != width:
            fields = count_of(len(row), f"{separator}-separated fields")
            cause = f"{fields}, but expected {width} ({rule})"
            raise fault(path, number, cause)
        yield [row[column] for column in chosen]


def _layout(top: list[tuple[int, list[str]]]) -> tuple[tuple[int, int], int]:
    """The source's and the target's column in a table without a header, and its width."""
    filled = [row for _, row in top if "".join(row).strip()]
    for pattern, places in _TATOEBA.items():
        fits = all(re.fullmatch(pattern, "\t".join(row)) for row in filled)
        if filled and fits and len(filled[0]) > places[1]:
            return places, len(filled[0])
    return (0, 1), 2


def _find_header(top: list[tuple[int, list[str]]], sides: Sequence[Side]) -> int | None:
    """The header's place. Above one of several columns may stand rows with at most one cell."""
    for i, (_, row) in enumerate(top):
        filled = sum(bool(cell.strip()) for cell in row)
        if is_header(row, sides) and (filled > 1 or (i == 0 and len(sides) == 1)):
            return i
        if filled > 1:
            break
    return None
