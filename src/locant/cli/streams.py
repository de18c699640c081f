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
    if output == STDIN or not output.is_file():
        return
    for path in filter(None, inputs):
        read = Path("/dev/stdin") if path == STDIN else path
        if read.exists() and output.samefile(read):
            raise InputError(f"--output would overwrite the input, {output}. Choose another file.")


def at_once(source: Path) -> dict[str, int]:
    """The option to answer each line immediately, if someone is typing the input."""
    return {"at_once": 1} if source == STDIN and sys.stdin.isatty() else {}


def write_lines(path: Path, batches: Iterable[Iterable[str]]) -> None:
    with _writing(path) as file:
        for lines in batches:
            print("".join(f"{line}\n" for line in lines), end="", file=file, flush=True)


@contextmanager
def _writing(path: Path) -> Iterator[TextIO]:
    """Opens the output. A regular file is replaced only once the new one is complete."""
    if path == STDIN:
        yield sys.stdout
    elif path.exists() and not path.is_file():
        with naming(path), path.open("w", encoding="utf-8") as file:
            yield file
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path.resolve()) as scratch, scratch.open("w", encoding="utf-8") as file:
            yield file
