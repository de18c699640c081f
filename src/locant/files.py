"""Where locant keeps things, and writes that happen whole or not at all."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from locant.errors import InputError

PARTIAL = ".partial"

# Byte pieces can spell these, and some program would take each for the end of a line.
_LINE_BREAKS = re.compile("[\0\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


def cache_root() -> Path:
    return _root("LOCANT_CACHE", platformdirs.user_cache_path("locant"))


def data_root() -> Path:
    return _root("LOCANT_DATA", platformdirs.user_cache_path("locant") / "data")


def _root(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path, for a file or a folder, that becomes `path` if the block succeeds.

    The scratch name is fixed, so a retry clears what a killed process left. Where two processes
    could write one path, the caller holds a lock.
    """
    scratch = path.with_name(f".{path.name}{PARTIAL}")
    remove(scratch)
    try:
        yield scratch
        for written in [scratch, *scratch.rglob("*")]:
            _flush_to_disk(written)
        scratch.replace(path)
    finally:
        remove(scratch)


def _flush_to_disk(path: Path) -> None:
    if path.is_file():
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def as_one_line(text: str) -> str:
    return _LINE_BREAKS.sub(" ", text)
