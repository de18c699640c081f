"""From a file's bytes to its lines."""

import atexit
import codecs
import functools
import gzip
import io
import lzma
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from locant.errors import InputError

STDIN = Path("-")
COMPRESSED = (".gz", ".xz")
MAX_LINE_CHARACTERS = 1_000_000
MAX_NESTING = 100
_OPENING_CHARACTERS = 4096

# Undecodable bytes arrive as surrogates, so that the error can name their line.
NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_OTHER_FORMATS = {
    b"PK\3\4": "a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"BZh91AY": "compressed with bzip2, and locant reads gzip and xz. Unpack it",
    b"\x28\xb5\x2f\xfd": "compressed with zstd, and locant reads gzip and xz. Unpack it",
    b"PAR1\x15": "Parquet, which is read only as sentence pairs and under the ending .parquet",
}


def name_of(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def fault(path: Path, number: int, cause: str, unit: str = "line") -> InputError:
    return InputError(f"{name_of(path)}, {unit} {number}: {cause}.")


def extension(path: Path) -> str:
    """The ending in lower case, under any compression: "a.TSV.gz" gives ".tsv"."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def is_readable(path: Path) -> bool:
    return path == STDIN or (path.exists() and not path.is_dir())


def rereadable(path: Path) -> Path:
    """The file itself, or a copy of what a pipe holds."""
    return path if path != STDIN and path.is_file() else _copy_of_pipe(path)


@functools.cache
def _copy_of_pipe(pipe: Path) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="locant-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    copy = folder / ("standard input" if pipe == STDIN else pipe.name)
    with open_bytes(pipe) as stream, copy.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return copy


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """The file's content, decompressed if its first bytes say so."""
    with ExitStack() as stack:
        try:
            stream: Any = (
                sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
            )
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.") from None
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = stack.enter_context(gzip.open(stream))
        elif stream.peek(6).startswith(b"\xfd7zXZ\0"):
            stream = stack.enter_context(lzma.open(stream))
        try:
            yield stream
        except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
            raise InputError(f"{name_of(path)} is a cut or damaged archive: {error}.") from None


def lines(path: Path, longest: int = MAX_LINE_CHARACTERS, ending: str = "") -> Iterator[str]:
    """Each line, with `ending` in place of its own. Only LF and CRLF end a line."""
    with _open_text(path) as text:
        number = 0
        try:
            while line := text.readline(longest + 3):
                number += 1
                yield _checked(line, path, number, longest) + ending * line.endswith("\n")
        except UnicodeDecodeError:
            raise fault(path, number + 1, "the UTF-16 text is cut short") from None


def opening(path: Path) -> str:
    """The text's start, less any space. `lines` says what is wrong with one that is no text."""
    with _open_text(path) as text:
        text.reconfigure(errors="replace")
        return text.read(_OPENING_CHARACTERS).removeprefix("\ufeff").lstrip()


@contextmanager
def _open_text(path: Path) -> Iterator[io.TextIOWrapper]:
    with open_bytes(path) as stream:
        start = stream.peek(8)
        for signature, what in _OTHER_FORMATS.items():
            if start.startswith(signature):
                raise InputError(f"{name_of(path)} is {what}.")
        utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        encoding, errors = ("utf-16", "surrogatepass") if utf16 else ("utf-8", "surrogateescape")
        text = io.TextIOWrapper(stream, encoding, errors, newline="\n")
        try:
            yield text
        finally:
            text.detach()  # or it would close standard input


def _checked(line: str, path: Path, number: int, longest: int) -> str:
    if number == 1 and not line.endswith("\n") and "\r" in line.strip():
        raise fault(path, 1, "it holds CRs but no LF. If the CRs end lines, convert them to LF")
    # Joining files with `cat` leaves a BOM at the start of any line.
    line = line.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
    if len(line) > longest:
        raise fault(path, number, f"longer than the limit of {longest:,} characters")
    if bad := NOT_TEXT.search(line):
        what = "a NUL, and so " if bad[0] == "\0" else ""
        cause = f"character {bad.start() + 1} is {what}not UTF-8 text. Save the file as UTF-8"
        raise fault(path, number, cause)
    return line
