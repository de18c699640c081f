"""Files: the cache and data folders, atomic writes, hashes, JSON and lines of text."""

import glob
import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from locant.errors import InputError

PARTIAL = ".partial"
MAX_JSON_DEPTH = 100
# A character takes up to 4 bytes, and a scratch file's name must fit in 255 bytes.
_NAME_CHARACTERS = 56

_URL = re.compile(r"([a-z][a-z0-9+.:-]+):(?:/+(.*))?", re.IGNORECASE | re.DOTALL)

# A model can generate any of these characters, and some programs read each as a line break.
_LINE_BREAKS = re.compile("[\0\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


def cache_root() -> Path:
    return _root("LOCANT_CACHE", platformdirs.user_cache_path("locant"))


def data_root() -> Path:
    return _root("LOCANT_DATA", platformdirs.user_cache_path("locant") / "data")


def _root(variable: str, default: Path) -> Path:
    if url := as_url(path := os.environ.get(variable) or default):
        raise InputError(f"${variable} is the URL {url}, and must be a path on this machine.")
    return Path(path).expanduser().absolute()


def as_url(path: str | Path) -> str | None:
    """Returns `path` as a URL, or None. It restores the `//` that pathlib collapses to `/`."""
    if not (found := _URL.fullmatch(str(path))):
        return None
    url = f"{found[1].lower()}://{(found[2] or '').rstrip('/')}"
    if Path(path).is_dir():
        raise InputError(
            f"{url} is a URL, but there is also a folder {Path(path).absolute()}. Give that whole "
            "path, or move the folder away."
        )
    return url


def local_path(path: str | Path) -> Path:
    """Refuses a URL, which would otherwise become a folder named like `gs:`."""
    if url := as_url(path):
        raise InputError(
            f"{url} is a URL, and this needs a path. Only `train` can write to an object store."
        )
    return Path(path).expanduser()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path, for a file or a folder, that becomes `path` if the block succeeds.

    Each writer has a separate scratch path, so concurrent writes of a file never mix. The writer of
    a folder must hold a lock, because it first removes the scratch folders of killed writers.
    """
    stem = f".{path.name[:_NAME_CHARACTERS]}"
    for stale in path.parent.glob(f"{glob.escape(stem)}.*{PARTIAL[1:]}"):
        if stale.is_dir():
            remove(stale)
    scratch = path.with_name(f"{stem}.{secrets.token_hex(4)}{PARTIAL}")
    try:
        with naming(path, scratch):
            yield scratch
            for written in [scratch, *scratch.rglob("*")]:
                _flush_to_disk(written)
            scratch.replace(path)
    finally:
        if os.path.lexists(scratch):
            remove(scratch)


@contextmanager
def naming(target: Path | str, scratch: Path | None = None) -> Iterator[None]:
    """Names the target in a failed write's error, in place of no file or the scratch path."""
    try:
        yield
    except OSError as error:
        in_scratch = scratch and str(error.filename).startswith(str(scratch))
        if error.errno and (error.filename is None or in_scratch):
            raise OSError(error.errno, error.strerror, str(target)) from error
        raise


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


def read_object(path: Path) -> dict[str, Any]:
    if not isinstance(content := read_json(path), dict):
        raise InputError(f"{path} must hold a JSON object.")
    return content


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())


def read_json(path: Path) -> Any:
    try:
        value = json.loads(path.read_bytes())
        if _has_depth_within(value, MAX_JSON_DEPTH):
            return value
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    except RecursionError:
        pass
    raise InputError(f"{path} is nested deeper than the limit of {MAX_JSON_DEPTH} levels.")


def _has_depth_within(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(_has_depth_within(item, levels - 1) for item in items)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def as_one_line(text: str) -> str:
    return _LINE_BREAKS.sub(" ", text)


def escape_line_breaks(text: str) -> str:
    """The text on one line, with each line break spelt as in a JSON string."""
    return _LINE_BREAKS.sub(lambda found: json.dumps(found[0])[1:-1], text)


def write_texts(path: Path, texts: Iterable[str]) -> None:
    """Writes one text on each line. If any has several lines, a .jsonl file holds them exactly."""
    lines, exact = list(texts), path.with_suffix(".jsonl")
    if any("\n" in text for text in lines):
        write_bytes(exact, "".join(f"{json.dumps(text)}\n" for text in lines).encode())
        lines = list(map(escape_line_breaks, lines))
    else:
        remove(exact)
    write_bytes(path, "".join(f"{line}\n" for line in lines).encode())


def read_texts(path: Path) -> list[str]:
    """The texts that `write_texts` wrote."""
    lines, exact = path.read_bytes().decode().split("\n")[:-1], path.with_suffix(".jsonl")
    if not exact.exists():
        return lines
    texts = list(map(json.loads, exact.read_text().split("\n")[:-1]))
    if list(map(escape_line_breaks, texts)) != lines:
        raise InputError(f"{path} or {exact.name} has changed since it was written.")
    return texts
