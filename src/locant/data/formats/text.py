"""Reads a file, a pipe or standard input as lines of text, and lists a folder's files."""

import atexit
import functools
import os
import re
import shutil
import sys
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Any

import webencodings
from xopen import xopen

from locant.errors import InputError

STDIN = Path("-")
COMPRESSED = (".gz", ".xz", ".bz2", ".zst")
MAX_LINE_CHARACTERS = 1_000_000
_CHUNK_BYTES = 1 << 16

# Undecodable bytes arrive as surrogates, so that the error can name their line. A NUL is valid
# UTF-8, but it is what UTF-16 without a byte order mark (BOM) looks like.
NOT_TEXT = re.compile("[\0\ud800-\udfff]")
# How the binary files that people give in place of text begin, and what to do with each.
_BINARY_FORMATS = {
    r"(?s).{1,256}\x00ustar": "a tar archive. Unpack it with `tar -xf`, and name the files in it",
    r"PK\x03\x04": (
        "a zip archive or a spreadsheet. Unpack an archive with `unzip`, and name the files in "
        "it. Save a spreadsheet as CSV"
    ),
    r"7z\udcbc\udcaf|Rar!\x1a\x07": "a 7z or RAR archive. Unpack it, and name the files in it",
    r"PAR1\x15": "Parquet, which is read only as sentence pairs and with the extension .parquet",
}


def composed(text: str) -> str:
    """The text in Unicode's composed form (NFC). All text is put in this form where it enters."""
    return unicodedata.normalize("NFC", text)


def name_of(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def error_at(path: Path, number: int, cause: str, unit: str = "line") -> InputError:
    """An error that names the file and its line, row or record."""
    return InputError(f"{name_of(path)}, {unit} {number}: {cause}.")


def extension(path: Path) -> str:
    """The extension in lower case, ignoring that of compression: "a.TSV.gz" gives ".tsv"."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def is_readable(path: Path) -> bool:
    return path == STDIN or (path.exists() and not path.is_dir())


def rereadable(path: Path) -> Path:
    """A path that can be read more than once: the file itself, or a copy of a pipe's content."""
    return path if path != STDIN and path.is_file() else _copy_of_pipe(path)


@functools.cache
def _copy_of_pipe(pipe: Path) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="locant-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    copy = folder / ("standard input" if pipe == STDIN else pipe.name)
    with copy.open("wb") as file:
        file.writelines(_byte_chunks(pipe))
    return copy


def lines(path: Path, longest: int = MAX_LINE_CHARACTERS, ending: str = "") -> Iterator[str]:
    """Each line in composed form, with `ending` in place of its LF or CRLF."""
    return map(composed, raw_lines(path, longest, ending))


def line_parts(path: Path) -> Iterator[str]:
    """Each line with LF as its ending, not yet composed. A very long line comes in parts."""
    return raw_lines(path, 2 * MAX_LINE_CHARACTERS, "\n", part_size=MAX_LINE_CHARACTERS)


def raw_lines(
    path: Path, longest: int = MAX_LINE_CHARACTERS, ending: str = "", part_size: int = 0
) -> Iterator[str]:
    """Like `lines`, for a parser that composes each field after it has found the fields.

    Composing first could change the syntax: a Greek question mark becomes a semicolon.
    """
    number, size = 0, 0
    unfinished: list[str] = []
    for chunk in _text_chunks(path):
        *finished, rest = chunk.split("\n")
        if finished:
            finished[0], unfinished, size = "".join([*unfinished, finished[0]]), [], 0
        for line in finished:
            number += 1
            yield _checked(line, path, number, longest) + ending
        unfinished.append(rest)
        if (size := size + len(rest)) > longest + 2:  # too long even without a BOM and a CR
            break
        if 0 < part_size < size:
            line = "".join(unfinished)
            cut = max(line.rfind(" ", 0, -100), size - 1000)  # before a space, if one is near
            yield _checked(line[:cut], path, number + 1, longest)
            unfinished, size = [line[cut:]], size - cut
    if last := "".join(unfinished):
        if number == 0 and "\r" in last.strip():
            cause = "it holds CRs but no LF. If the CRs end lines, convert them to LF"
            raise error_at(path, 1, cause)
        yield _checked(last, path, number + 1, longest)


def peek(path: Path) -> str:
    """The first few thousand characters after any leading whitespace, to tell formats apart."""
    return "".join(islice(_text_chunks(path), 2)).lstrip()[:4096]


def _checked(line: str, path: Path, number: int, longest: int) -> str:
    # Joining files with `cat` leaves a BOM at the start of any line.
    line = line.removeprefix("\ufeff").removesuffix("\r")
    if len(line) > longest:
        raise error_at(path, number, f"longer than the limit of {longest:,} characters")
    if bad := NOT_TEXT.search(line):
        cause = "is not UTF-8 text, so the file may be in an encoding such as Windows-1252"
        if bad[0] == "\0":
            cause = "is a NUL and not UTF-8 text, so the file may be UTF-16 without a BOM"
        raise error_at(path, number, f"character {bad.start() + 1} {cause}. Save it as UTF-8")
    return line


def _text_chunks(path: Path) -> Iterator[str]:
    """The text in chunks of any size. It is UTF-8, unless a BOM says that it is UTF-16."""
    try:
        chunks, _ = webencodings.iter_decode(_byte_chunks(path), "utf-8", "surrogateescape")
        first = next(chunks, "")
        for signature, what in _BINARY_FORMATS.items():
            if re.match(signature, first):
                raise InputError(f"{name_of(path)} is {what}.")
        yield from chain([first], chunks)
    except UnicodeDecodeError:
        cause = "its UTF-16 text is cut short or corrupt. Save it again, as UTF-8"
        raise InputError(f"cannot read {name_of(path)}: {cause}.") from None


def _byte_chunks(path: Path) -> Iterator[bytes]:
    with open_bytes(path) as stream:
        try:
            while chunk := stream.read1(_CHUNK_BYTES):
                yield chunk
        except Exception as error:  # each decompressor has its own class of error
            cause = f"is truncated or corrupt ({error}). Download or copy it again"
            raise InputError(f"{name_of(path)} {cause}.") from None


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """The file's content, decompressed."""
    try:
        # Given no name, xopen goes by the content. Browsers unpack a .gz and keep its name.
        file = sys.stdin.buffer if path == STDIN else os.fdopen(os.open(path, os.O_RDONLY), "rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    with nullcontext() if path == STDIN else file:
        yield xopen(file, "rb", threads=0)


def visible_entries(folder: Path) -> list[Path]:
    """The folder's entries in order of name, without hidden ones."""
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
            raise InputError(f"{path} is not a regular file, or is a broken or circular link.")
