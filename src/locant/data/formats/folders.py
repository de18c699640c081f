"""The files of a folder that is given as a corpus."""

from collections.abc import Iterator
from pathlib import Path

from locant.errors import InputError


def visible_entries(folder: Path) -> list[Path]:
    """What the folder holds, in order of name, without what is hidden."""
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}.") from None


def files_under(folder: Path) -> Iterator[Path]:
    """The visible files at any depth."""
    for path in visible_entries(folder):
        if path.is_file():
            yield path
        elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
            yield from files_under(path)
        else:
            raise InputError(f"{path} is no file, or a link that leads nowhere or in a circle.")
