"""Records with named fields, from JSON Lines or from a table with a header."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from locant.data.formats.delimited import TITLE_ROWS, csv_rows
from locant.data.formats.records import parse_json
from locant.data.formats.text import NOT_TEXT, extension, fault, lines, name_of
from locant.errors import InputError
from locant.terminal import note_once

JSON_LINES = (".jsonl", ".ndjson", ".json")

Record = dict[str, Any]
Numbered = Iterator[tuple[int, Record]]
_Example = TypeVar("_Example")


def converted(
    path: Path, records: Numbered, convert: Callable[[Record], _Example]
) -> Iterator[_Example]:
    """A ValueError from `convert` gets its file and line. A file with no record is refused."""
    number = 0
    for number, record in records:
        try:
            yield convert(record)
        except ValueError as error:
            raise fault(path, number, str(error)) from None
    if not number:
        raise InputError(f"no examples in {name_of(path)}.")


def json_records(path: Path, needed: Sequence[str]) -> Numbered:
    for number, line in enumerate(lines(path), start=1):
        if line.strip():
            try:
                yield number, parse_record(line, needed)
            except ValueError as error:
                raise fault(path, number, str(error)) from None


def parse_record(line: str, needed: Sequence[str]) -> Record:
    """With its names in lower case. Raises ValueError, with the cause."""
    try:
        record = parse_json(line)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"not one JSON object ({error.msg}, character {error.pos + 1}). "
            f"Each line must be one, with {_fields(needed)}"
        ) from None
    if not isinstance(record, dict):
        raise ValueError(f"expected an object with {_fields(needed)}")
    return dict(zip(header_names(list(record), needed), record.values(), strict=True))


def table_records(path: Path, needed: Sequence[str]) -> Numbered:
    """CSV by its extension, and otherwise TSV, in which a quote is text."""
    text = lines(path)
    top = list(islice(text, TITLE_ROWS + 1))
    if extension(path) == ".csv":
        delimiter = max(",;\t", key=lambda mark: _names_found(path, top, mark, needed))
        rows = csv_rows(path, chain(top, text), delimiter)
    else:
        rows = tab_rows(chain(top, text))
    # Above the header may stand blank rows and rows with one filled cell.
    filled = (item for item in rows if "".join(item[1]).strip())
    if (first := next(filled, None)) is None:
        return
    near = islice(chain([first], filled), TITLE_ROWS + 1)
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


def tab_rows(text: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    return ((number, line.split("\t")) for number, line in enumerate(text, start=1))


def under_header(
    path: Path, rows: Iterable[tuple[int, list[str]]], names: Sequence[str]
) -> Numbered:
    """Blank rows are skipped: a row is a whole example, so none can slip."""
    for number, row in rows:
        if "".join(row).strip():
            if len(row) != len(names):
                expected = f"{len(names)} ({', '.join(names)})"
                raise fault(path, number, f"{len(row)} fields, but expected {expected}")
            if [cell.strip().lower() for cell in row] == list(names):
                raise fault(path, number, "the header stands here again")
            yield number, dict(zip(names, row, strict=True))


def header_names(header: Sequence[str], needed: Sequence[str]) -> list[str]:
    names = [name.strip().lower() for name in header]
    if not set(needed) <= set(names):
        raise ValueError(f"needs {_fields(needed)}, but has {str(list(header))[1:-1][:200]}")
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"has two fields named {twice[0]!r}")
    return names


def text_of(value: Any, name: str) -> str:
    """Raises ValueError unless the value is text that a UTF-8 file can hold."""
    text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
    if not isinstance(text, str) or NOT_TEXT.search(text):
        raise ValueError(f"the field {name!r} is not text")
    return text


def one_line(value: Any, name: str) -> str:
    return re.sub(r"\r\n|[\t\r\n]", " ", text_of(value, name)).strip()


def _fields(names: Sequence[str]) -> str:
    return f"the field{'s' * (len(names) > 1)} {', '.join(names)}"


def _names_found(path: Path, top: list[str], delimiter: str, needed: Sequence[str]) -> int:
    rows = csv_rows(path, top, delimiter, strict=False)
    return max((sum(c.strip().lower() in needed for c in row) for _, row in rows), default=0)
