"""JSON Lines and Parquet, whose fields may be nested under "translation"."""

import functools
import json
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from locant.data.formats.sides import Side, columns
from locant.data.formats.text import (
    MAX_LINE_CHARACTERS,
    MAX_NESTING,
    NOT_TEXT,
    fault,
    lines,
    open_bytes,
)
from locant.errors import InputError

_columns = functools.lru_cache(columns)  # record after record has the same fields


def read_json_lines(path: Path, sides: Sequence[Side]) -> Iterator[list[str]]:
    for number, line in enumerate(lines(path), start=1):
        try:
            yield _fields(parse_json(line), sides) if line.strip() else [""] * len(sides)
        except json.JSONDecodeError as error:
            cause = f"not one JSON object ({error.msg}, character {error.pos + 1})"
            raise fault(path, number, cause) from None
        except ValueError as error:
            raise fault(path, number, str(error)) from None


def read_parquet(path: Path, sides: Sequence[Side]) -> Iterator[list[str]]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"reading {path} needs pyarrow: pip install pyarrow") from None
    done = 0
    with open_bytes(path) as stream:
        try:
            for batch in pyarrow.parquet.ParquetFile(stream).iter_batches(batch_size=1024):
                for record in batch.to_pylist():
                    yield _fields(record, sides)
                    done += 1
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{path} is not a whole Parquet file: {error}") from None
        except ValueError as error:
            raise InputError(f"{path}, row {done + 1}: {error}.") from None


def parse_json(line: str) -> Any:
    if line.count("[") + line.count("{") > MAX_NESTING:
        tokens = re.findall(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', line)
        steps = ({"[": 1, "{": 1, "]": -1, "}": -1}.get(token, 0) for token in tokens)
        if max(accumulate(steps)) > MAX_NESTING:
            raise ValueError(f"nested deeper than the limit of {MAX_NESTING} levels")
    return json.loads(line, object_pairs_hook=_without_repeats)


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(items)) < len(items):
        raise ValueError("an object has the same key twice")
    return record


def _fields(record: Any, sides: Sequence[Side]) -> list[str]:
    if not isinstance(record, dict):
        raise ValueError("expected an object with a field for each language")
    for name, value in record.items():
        if name.lower() == "translation" and isinstance(value, dict):
            return _fields(value, sides)
    items = list(record.items())
    return [_text(*items[column]) for column in _columns(tuple(record), tuple(sides))]


def _text(name: str, value: Any) -> str:
    if value is None:
        return ""
    text = value.decode() if isinstance(value, bytes) else value
    if not isinstance(text, str) or NOT_TEXT.search(text):
        raise ValueError(f"the field {name!r} is not text")
    if len(text) > MAX_LINE_CHARACTERS:
        raise ValueError(f"{name!r} is longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
    return text
