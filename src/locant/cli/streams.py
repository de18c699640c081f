"""The input and the output of a command that answers line by line."""

import sys
from argparse import ArgumentParser
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from locant.data.formats.text import STDIN
from locant.errors import InputError
from locant.system.files import naming, replacing


def add_files(parser: ArgumentParser) -> None:
    parser.add_argument("--input", type=Path, default="-", metavar="F", help="else stdin")
    parser.add_argument("--output", type=Path, default="-", metavar="F", help="else stdout")


def refuse_overwriting(output: Path, *inputs: Path | None) -> None:
    for read in (path for path in inputs if path and path != STDIN):
        if output != STDIN and output.exists() and read.exists() and output.samefile(read):
            raise InputError(f"--output would overwrite the input, {read}.")


def at_once(source: Path) -> dict[str, int]:
    """The option that answers each line at once, if someone is typing them."""
    return {"at_once": 1} if source == STDIN and sys.stdin.isatty() else {}


def write_lines(path: Path, stretches: Iterable[Iterable[str]]) -> None:
    with _writing(path) as file:
        for lines in stretches:
            print("".join(f"{line}\n" for line in lines), end="", file=file, flush=True)


@contextmanager
def _writing(path: Path) -> Iterator[TextIO]:
    """Opens a file that appears only when it is complete. A pipe or a device cannot wait."""
    if path == STDIN:
        yield sys.stdout
    elif path.exists() and not path.is_file():
        with naming(path), path.open("w", encoding="utf-8") as file:
            yield file
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path.resolve()) as scratch, scratch.open("w", encoding="utf-8") as file:
            yield file
