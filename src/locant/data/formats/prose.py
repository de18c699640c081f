"""The documents of a plain text file, or the articles of a WikiText file."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path

from locant.data.formats.text import fault, lines, name_of
from locant.errors import InputError
from locant.terminal import note_once

# Without a limit, a corpus with no blank line would be read into memory whole.
MAX_DOCUMENT_CHARACTERS = 10_000_000
_END_OF_TEXT = "<|endoftext|>"  # GPT-2's mark, which corpora put between documents
_TITLE = re.compile(r"= [^=].* =")

# A line's number, its text, and whether a document starts with it.
_Marked = Iterator[tuple[int, str, bool]]


def read_prose(path: Path) -> Iterator[str]:
    numbered = _numbered_lines(path)
    if (first := next((item for item in numbered if item[1].strip()), None)) is None:
        raise InputError(f"no documents in {name_of(path)}.")
    if wikitext := _TITLE.fullmatch(first[1].strip()):
        note_once(f"{name_of(path)}: read as WikiText: titles start documents, and blank lines go.")
    document: list[str] = []
    start, size = first[0], 0
    for number, line, starts in (_articles if wikitext else _paragraphs)(chain([first], numbered)):
        if starts and document:
            yield "\n".join(document)
            document, start, size = [], number, 0
        document.append(line)
        if (size := size + len(line) + 1) > MAX_DOCUMENT_CHARACTERS:
            cause = f"this document is longer than the limit of {MAX_DOCUMENT_CHARACTERS:,}"
            raise fault(path, start, f"{cause} characters. Put blank lines between documents")
    yield "\n".join(document)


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
        if line := line.strip():
            yield number, line, bool(_TITLE.fullmatch(line)) and not (before or after.strip())
        before = line
