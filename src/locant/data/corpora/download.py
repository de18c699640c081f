"""Fetches a file whose checksum is known."""

import http.client
import urllib.request
from pathlib import Path

from filelock import FileLock

from locant.errors import InputError
from locant.files import file_hash, replacing
from locant.terminal import note, progress_bar


def download(url: str, sha256: str, path: Path) -> None:
    """Afterwards `path` holds the right bytes, or does not exist."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent.with_name(f".{path.parent.name}.lock")):
            if not path.exists():
                with replacing(path) as scratch:
                    _fetch(url, scratch, path.name)
                    if file_hash(scratch) != sha256:
                        raise OSError("it is cut short or has the wrong checksum")
    except (OSError, http.client.HTTPException) as error:
        raise InputError(
            f"could not download {url}: {error}. Try again, or put the file at {path}."
        ) from None


def _fetch(url: str, path: Path, title: str) -> None:
    note(f"Downloading {url}")
    with (
        urllib.request.urlopen(url, timeout=60) as response,
        path.open("wb") as file,
        progress_bar(title, response.length) as show,
    ):
        while block := response.read(1 << 16):
            file.write(block)
            show(file.tell(), f"{file.tell() / 1e6:.1f} MB")
