"""Splits plain text into documents: paragraphs, WikiText's articles, or a whole file."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise
from pathlib import Path

from locant.data.formats.text import composed, line_parts, name_of
from locant.errors import InputError
from locant.system.terminal import note_once

# A longer document, such as text8's one line, is read in chunks, so that memory stays bounded.
MAX_DOCUMENT_CHARACTERS, CHUNK_CHARACTERS = 10_000_000, 100_000
_END_OF_TEXT = "<|endoftext|>"  # GPT-2's EOS token, which corpora put between documents
_TITLE = re.compile(r"= [^=].* =")
_WIKITEXT_ARTICLE = re.compile(rf"\s*{_TITLE.pattern} ?\n ?\n")

_Lines = Iterator[tuple[str, bool]]  # each line, and whether it starts a document


def read_prose(path: Path, keep_blank_lines: bool = False) -> Iterator[str]:
    """The documents of a text file. A blank line ends one, except in WikiText, where a title does.

    With `keep_blank_lines`, joining WikiText's articles gives the file, with LF as line ending.
    """
    lines, top = _lines(path), []
    for line in lines:
        top.append(line)
        if line.strip():
            break
    else:
        raise InputError(f"no documents in {name_of(path)}.")
    text, ending = chain(top, lines), ""
    if not _TITLE.fullmatch(top[-1].strip()):
        found = _paragraphs(text)
    elif keep_blank_lines:
        found, ending = _articles(text), "\n"
    else:
        found = ((f"{line.strip()}\n", starts) for line, starts in _articles(text) if line.strip())
    for document_lines in _grouped(found):
        last = ""
        for chunk in _join_or_chunk(document_lines):
            if last:
                yield last
            last = chunk
        yield last.removesuffix("\n") + ending


def read_whole(path: Path) -> Iterator[str]:
    """The file as one document, with LF for each line ending. A very long one comes in chunks."""
    return _join_or_chunk(line_parts(path))


def split_into_chunks(text: str, size: int) -> list[str]:
    """Cuts the text into chunks of at most `size` characters, between lines or else words."""
    cuts = [0]
    while (end := cuts[-1] + size) < len(text):
        half = end - size // 2
        between_lines, between_words = text.rfind("\n", half, end) + 1, text.rfind(" ", half, end)
        cuts.append(between_lines or (between_words if between_words > 0 else end))
    return [text[start:end] for start, end in pairwise([*cuts, len(text)])]


def is_tokenised(documents: Sequence[str]) -> bool:
    """Whether this is a corpus like Penn Treebank: it has <unk>, or a space around every line."""
    lines = [line for document in documents for line in document.split("\n") if line]
    return all(line[0] == line[-1] == " " for line in lines) or any(
        "<unk>" in line.split() for line in lines
    )


def count_words(document: str, line_ends: bool = False) -> int:
    """The words between spaces, and with `line_ends` one more for each line.

    Papers count the line ends of tokenised corpora, and always those of WikiText.
    """
    words = len(document.split())
    if _WIKITEXT_ARTICLE.match(document):
        return words + document.count("\n")
    return words + document.removesuffix("\n").count("\n") + 1 if line_ends and words else words


def _join_or_chunk(parts: Iterable[str]) -> Iterator[str]:
    """Joins the parts into one document, or into chunks if that would be too long."""
    buffer, size, limit = [], 0, MAX_DOCUMENT_CHARACTERS
    for part in parts:
        buffer.append(part)
        if (size := size + len(part)) > limit:
            *whole, rest = split_into_chunks(composed("".join(buffer)), CHUNK_CHARACTERS)
            yield from whole
            buffer, size, limit = [rest], len(rest), CHUNK_CHARACTERS
    yield composed("".join(buffer))


def _grouped(lines: _Lines) -> Iterator[Iterator[str]]:
    """The lines of each document. Blank lines before the first one belong to it."""
    number, has_text = 0, False

    def document_of(item: tuple[str, bool]) -> int:
        nonlocal number, has_text
        line, starts = item
        number += starts and has_text
        has_text = has_text or bool(line.strip())
        return number

    return ((line for line, _ in group) for _, group in groupby(lines, document_of))


def _lines(path: Path) -> Iterator[str]:
    """Yields the lines with their endings, and a blank line in place of each GPT-2 EOS token."""
    for line in line_parts(path):
        *ended, last = line.split(_END_OF_TEXT)
        for part in ended:
            note_once(f"{name_of(path)}: {_END_OF_TEXT} is read as the end of a document.")
            yield from [f"{part}\n", "\n"]
        yield last


def _paragraphs(lines: Iterable[str]) -> _Lines:
    for before, line in pairwise(chain([""], lines)):
        if line.strip():
            yield line, not before.strip()


def _articles(lines: Iterable[str]) -> _Lines:
    """Starts a document at each title. Blank lines around it tell a title from a formula."""
    before = ""
    for line, after in pairwise(chain(lines, [""])):
        is_apart = not (before.strip() or after.strip())
        yield line, is_apart and bool(_TITLE.fullmatch(line.strip()))
        before = line
