"""Records with named fields, from JSON and Parquet, and their values as text or as labels."""

import functools
import io
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from locant.data.formats.sides import Side, named_columns
from locant.data.formats.text import (
    MAX_LINE_CHARACTERS,
    NOT_TEXT,
    composed,
    error_at,
    name_of,
    open_bytes,
    peek,
    raw_lines,
    rereadable,
)
from locant.errors import InputError
from locant.system.terminal import note_once

JSON_LINES = (".jsonl", ".ndjson", ".json")
# An array is parsed whole in memory. So is one line of JSON Lines, which may hold a book.
MAX_ARRAY_CHARACTERS = 200_000_000
_ANSWER_SEPARATOR = "\x1f"  # ASCII's unit separator
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_TOO_DEEP = "nested deeper than the limit of Python's JSON parser"

Record = dict[str, Any]
Numbered = Iterator[tuple[int, Record]]
_Row = TypeVar("_Row")
_Example = TypeVar("_Example")

_columns = functools.lru_cache(named_columns)  # most records have the same fields


class _LiteralNumber(str):
    """A JSON number as the file spells it, so that 1.50 and a 30-digit integer stay as they are."""


def accepted_answers(target: str) -> list[str]:
    """The answers in a verbatim target. There are several if the file gave a list of strings."""
    return target.split(_ANSWER_SEPARATOR)


def converted(
    path: Path,
    rows: Iterator[tuple[int, _Row]],
    convert: Callable[[_Row], _Example],
    unit: str = "line",
) -> Iterator[_Example]:
    """Converts each numbered row. A ValueError from `convert` gets its file and line."""
    number = 0
    for number, row in rows:
        try:
            yield convert(row)
        except ValueError as error:
            raise error_at(path, number, str(error), unit) from None
    if not number:
        raise InputError(f"no examples in {name_of(path)}.")


def json_examples(
    path: Path, needed: Sequence[str], convert: Callable[[Record], _Example]
) -> Iterator[_Example]:
    """Yields an example for each JSON object, which must have the fields `needed`."""
    if _is_array(path := rereadable(path)):
        return _from_array(path, lambda value: convert(_record(value, needed)))
    numbered = enumerate(raw_lines(path, MAX_ARRAY_CHARACTERS), start=1)
    filled = ((number, line) for number, line in numbered if line.strip())
    return converted(path, filled, lambda line: convert(parse_record(line, needed)))


def read_json(path: Path, sides: Sequence[Side]) -> Iterator[list[str]]:
    """Yields the sides' texts for each record of an array, or for each line, blank ones too."""
    if _is_array(path := rereadable(path)):
        return _from_array(path, lambda value: _sides(value, sides), _LiteralNumber)

    def convert(line: str) -> list[str]:
        is_blank = not line.strip()
        return [""] * len(sides) if is_blank else _sides(_parse_json(line, _LiteralNumber), sides)

    return converted(path, enumerate(raw_lines(path), start=1), convert)


def read_parquet(path: Path, sides: Sequence[Side]) -> Iterator[list[str]]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"reading {path} needs pyarrow: pip install pyarrow") from None
    with open_bytes(path) as stream:
        try:
            batches = pyarrow.parquet.ParquetFile(stream).iter_batches(batch_size=1024)
            rows = enumerate((row for batch in batches for row in batch.to_pylist()), start=1)
            yield from converted(path, rows, lambda row: _sides(row, sides), "row")
        except (pyarrow.ArrowException, OSError, EOFError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is not a whole Parquet file: {error}") from None


def parse_record(line: str, needed: Sequence[str]) -> Record:
    """A line's JSON object, with its names in lower case. Raises ValueError, with the cause."""
    advice = f". Each line must be one, with {_fields(needed)}" if needed else ""
    return _record(_parse_json(line, advice=advice), needed)


def _record(record: Any, needed: Sequence[str]) -> Record:
    if not isinstance(record, dict):
        raise ValueError(f"expected an object with {_fields(needed)}")
    return dict(zip(header_names(list(record), needed), record.values(), strict=True))


def header_names(header: Sequence[str], needed: Sequence[str]) -> list[str]:
    names = [name.strip().lower() for name in header]
    if not set(needed) <= set(names):
        raise ValueError(f"needs {_fields(needed)}, but has {str(list(header))[1:-1][:200]}")
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"has two fields named {twice[0]!r}")
    return names


def text_of(value: Any, name: str) -> str:
    """The value as a string in NFC. Raises ValueError if it is not valid text."""
    text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
    if not isinstance(text, str) or NOT_TEXT.search(text):
        raise ValueError(f"the field {name!r} is not text")
    return composed(text)


def one_line(value: Any, name: str) -> str:
    return re.sub(r"\r\n|[\t\r\n]", " ", text_of(value, name)).strip()


def _fields(names: Sequence[str]) -> str:
    return f"the {'field' if len(names) == 1 else 'fields'} {', '.join(names)}".strip()


def _is_array(path: Path) -> bool:
    return peek(path).startswith("[")


def _from_array(
    path: Path, convert: Callable[[Any], _Example], numbers: type[str] | None = None
) -> Iterator[_Example]:
    text = io.StringIO()
    for number, line in enumerate(raw_lines(path, MAX_ARRAY_CHARACTERS), start=1):
        text.write(f"{line}\n")
        if text.tell() > MAX_ARRAY_CHARACTERS:
            cause = f"the array is longer than the limit of {MAX_ARRAY_CHARACTERS:,} characters"
            raise error_at(path, number, f"{cause}. Save it as JSON Lines")
    try:
        values = _decoder(numbers).decode(text.getvalue())
    except json.JSONDecodeError as error:
        cause = f"not one JSON array ({error.msg}, character {error.colno})"
        raise error_at(path, error.lineno, cause) from None
    except RecursionError:
        raise InputError(f"{name_of(path)} is {_TOO_DEEP}.") from None
    except ValueError as error:
        raise InputError(f"{name_of(path)}: {error}.") from None
    return converted(path, enumerate(values, start=1), convert, "record")


def _parse_json(line: str, numbers: type[str] | None = None, advice: str = "") -> Any:
    try:
        return _decoder(numbers).decode(line)
    except json.JSONDecodeError as error:
        cause = f"not one JSON object ({error.msg}, character {error.pos + 1})"
        raise ValueError(cause + advice) from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


@functools.cache
def _decoder(numbers: type[str] | None) -> json.JSONDecoder:
    """A decoder that gives numbers the type `numbers`, or else int and float."""
    return json.JSONDecoder(
        object_pairs_hook=_without_repeats, parse_int=numbers, parse_float=numbers
    )


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(items)) < len(items):
        raise ValueError("an object has the same key twice")
    return record


def _sides(record: Any, sides: Sequence[Side]) -> list[str]:
    """The text of each side, whose fields may be nested under "translation"."""
    if not isinstance(record, dict):
        raise ValueError("expected an object with a field for each language")
    nested = (value for name, value in record.items() if name.lower() == "translation")
    record = next((value for value in nested if isinstance(value, dict)), record)
    items = list(record.items())
    fields = [items[index] for index in _columns(tuple(record), tuple(sides))]
    source_is_list = sides[0].role == "source" and isinstance(fields[0][1], list)
    texts = []
    for side, (name, value) in zip(sides, fields, strict=True):
        if isinstance(value, list):
            text = _list_text(value, name, side, source_is_list)
        else:
            text = _scalar_text(value, name)
        if len(text) > MAX_LINE_CHARACTERS:
            limit = f"the limit of {MAX_LINE_CHARACTERS:,} characters"
            raise ValueError(f"the field {name!r} is longer than {limit}")
        texts.append(text)
    return texts


def _list_text(values: list[Any], name: str, side: Side, source_is_list: bool) -> str:
    """A list is one sequence if it is the source, holds numbers, or has tokens like the source.

    Other strings are alternative answers, as in Natural Questions, TriviaQA and SciTLDR.
    """
    texts = [text for value in values if (text := _scalar_text(value, name)).strip()]
    are_tokens = all(len(text.split()) == 1 for text in texts)
    is_sequence = source_is_list and (side.role == "source" or are_tokens)
    if is_sequence or len(texts) < 2 or not any(type(value) is str for value in values):
        return " ".join(texts)
    if not side.verbatim:
        raise ValueError(
            f"the field {name!r} is a list of strings, which could be one text's tokens or several "
            "texts. Give one string. Only task=completion reads such a list, as accepted answers"
        )
    note_once(f"A list of strings in the field {name!r} is read as a choice of right answers.")
    return _ANSWER_SEPARATOR.join(texts)


def _scalar_text(value: Any, name: str) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):  # pandas' missing value
        return ""
    if isinstance(value, list | dict):
        raise ValueError(f"the field {name!r} is not text, a number or a flat list of those")
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, float) and abs(value) < 1e6 and float(np.float32(value)) == value:
        return min(repr(value), str(np.float32(value)), key=len)  # Parquet's float32 0.1 is "0.1"
    return str(value) if isinstance(value, int | float | Decimal) else str(text_of(value, name))


def class_name(label: Any) -> str:
    """The label as a string, so that 1, 1.0 and "1" are one class. Raises ValueError."""
    if isinstance(label, float) and not np.isfinite(label):
        label = None
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if isinstance(label, int | float):
        return json.dumps(label)
    if isinstance(label, list | dict):
        raise ValueError("the label must be one name or number")
    if label is None or not (name := one_line(label, "label")):
        raise ValueError("the label is missing")
    return name


def number(label: Any) -> str:
    """The label as the text of a float32, which is the type that TFDS stores and training uses."""
    text = class_name(label)
    if not _NUMBER.fullmatch(text) or abs(float(text)) > float(np.finfo(np.float32).max):
        raise ValueError(f"regression needs a number such as 3.5, but the label is {text[:50]!r}")
    return str(np.float32(text))


def require_distinct_classes(labels: Sequence[str], corpus: str) -> None:
    """Refuses labels that look like a regression's values, or like two spellings of one class."""
    remedy = "If every label is a separate class, pass --config.data.no_label=''."
    if all(map(_NUMBER.fullmatch, labels)) and any(float(label) % 1 for label in labels):
        raise InputError(
            f"the labels of {corpus} are {len(labels):,} numbers, some with a fraction. To predict "
            f"them as values, pass --config.data.regression=True. {remedy}"
        )
    spellings: dict[str | float, str] = {}
    for label in labels:
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        other = spellings.setdefault(float(plain) if _NUMBER.fullmatch(plain) else plain, label)
        if other != label:
            raise InputError(
                f"{corpus} has the labels {other!r} and {label!r}. If they are one class, spell "
                f"them alike. {remedy}"
            )
