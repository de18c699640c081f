"""Folders under $LOCANT_CACHE that one process builds, once and atomically."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from locant.system.files import cache_root, json_hash, remove, replacing
from locant.system.locks import locked

# Raise this when reading or encoding changes, so that older entries are not used.
_VERSION = 6
_INDEX = "sizes.json"


def cached(kind: str, key: Any, build: Callable[[Path], object]) -> Path:
    """The folder for `key`, which `build` fills if it is missing or has a truncated file."""
    folder = cache_root() / kind / json_hash([_VERSION, key])[:32]
    if not _is_complete(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(folder.with_suffix(".lock")):
            if not _is_complete(folder):
                remove(folder)
                with replacing(folder) as scratch:
                    scratch.mkdir()
                    build(scratch)
                    (scratch / _INDEX).write_text(_sizes(scratch))
    return folder


def mapped(path: Path, dtype: type[np.integer]) -> np.ndarray:
    """Memory-maps the file as an ndarray, since slicing a np.memmap is several times slower."""
    return np.asarray(np.memmap(path, dtype, "r"))


def _sizes(folder: Path) -> str:
    return json.dumps(
        {p.name: p.stat().st_size for p in sorted(folder.iterdir()) if p.name != _INDEX}
    )


def _is_complete(folder: Path) -> bool:
    try:
        return (folder / _INDEX).read_bytes() == _sizes(folder).encode()
    except FileNotFoundError:
        return False
