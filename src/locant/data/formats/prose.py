"""The documents of a plain text file, the articles of a WikiText file, or a file as one."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path

from locant.data.formats.text import fault, lines, name_of
from locant.errors import InputError
from locant.system.terminal import note_once

# Without a limit, a corpus with no blank line would be read into memory whole.
MAX_DOCUMENT_CHARACTERS = 10_000_000
_END_OF_TEXT = "<|endoftext|>"  # GPT-2's mark, which corpora put between documents
_TITLE = re.compile(r"= [^=].* =")
_AS_IN_WIKITEXT = re.compile(rf"\s*{_TITLE.pattern} ?\n ?\n")

# A line's number, its text, and whether a document starts with it.
_Marked = Iterator[tuple[int, str, bool]]


def read_prose(path: Path, keep_blank_lines: bool = False) -> Iterator[str]:
    """With `keep_blank_lines`, WikiText's articles together are the file, but for any CR."""
    numbered, opening = _numbered_lines(path), []
    for item in numbered:
        opening.append(item)
        if item[1].strip():
            break
    else:
        raise InputError(f"no documents in {name_of(path)}.")
    (first, title), marked = opening[-1], _paragraphs(chain(opening, numbered))
    ending = ""
    if _TITLE.fullmatch(title.strip()):
        marked, ending = _articles(chain(opening, numbered)), "\n" * keep_blank_lines
        fate = "stay" if keep_blank_lines else "go. Papers keep them: data.keep_blank_lines"
        note_once(
            f"{name_of(path)}: read as WikiText: titles start documents, and blank lines {fate}."
        )
        if not keep_blank_lines:
            marked = ((n, line.strip(), starts) for n, line, starts in marked if line.strip())
    document: list[str] = []
    start, size = first, 0
    for number, line, starts in marked:
        if starts and any(map(str.strip, document)):
            yield "\n".join(document) + ending
            document, start, size = [], number, 0
        document.append(line)
        if (size := size + len(line) + 1) > MAX_DOCUMENT_CHARACTERS:
            raise _too_long(path, start, "Put blank lines between documents")
    yield "\n".join(document) + ending


def read_whole(path: Path) -> str:
    """The file as one document, with LF for each line's ending."""
    document, size = [], 0
    for line in lines(path, MAX_DOCUMENT_CHARACTERS, ending="\n"):
        if (size := size + len(line)) > MAX_DOCUMENT_CHARACTERS:
            raise _too_long(path, 1, "Split the file")
        document.append(line)
    return "".join(document)


def count_words(document: str) -> int:
    """The words between spaces. WikiText's published count also has one for each line's end."""
    return len(document.split()) + document.count("\n") * bool(_AS_IN_WIKITEXT.match(document))


def _too_long(path: Path, line: int, remedy: str) -> InputError:
    cause = f"this document is longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters"
    return fault(path, line, f"{cause}. {remedy}")


def _numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields the lines, with a blank one in place of each end mark."""
    for number, line in enumerate(lines(path), start=1):
        first, *rest = line.split(_END_OF_TEXT)
        yield number, first
        for part in rest:
            note_once(f"{name_of(path)}: {_END_OF_TEXT} is read as the end of a document.")
            yield from [(number, ""), (number, part)]


def _paragraphs(numbered: Iterable[tuple[int, str]]) -> _Marked:
    for (_, before), (number, line) in pairwise(chain([(0, "")], numbered)):
        if line.strip():
            yield number, line, not before.strip()


def _articles(numbered: Iterable[tuple[int, str]]) -> _Marked:
    """Marks the titles. A formula can look like one, but has no blank lines around it."""
    before = ""
    for (number, line), (_, after) in pairwise(chain(numbered, [(0, "")])):
        is_apart = not (before.strip() or after.strip())
        yield number, line, is_apart and bool(_TITLE.fullmatch(line.strip()))
        before = line
