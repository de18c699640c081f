"""IWSLT's training files: plain sentences, with lines of tags before each talk."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from locant.data.formats.text import name_of
from locant.system.terminal import note_once

_FIRST_LINE = re.compile(r"\s*(<url>[^<]*</url>\s*$|<doc docid=)")  # a lone <url> is a placeholder
_TAG_LINE = re.compile(
    r"\s*</?(url|doc|keywords|speaker|talkid|title|description|reviewer|translator)[ >]"
)


def without_talk_tags(path: Path, text: Iterator[str]) -> Iterator[str]:
    """Yields the lines of a plain file, less those about a talk if the file starts with one."""
    first = list(islice(text, 1))
    if not any(map(_FIRST_LINE.match, first)):
        yield from chain(first, text)
        return
    tags = 0
    for line in chain(first, text):
        if _TAG_LINE.match(line):
            tags += 1
        else:
            yield line
    note_once(f"{name_of(path)}: read as IWSLT's talks, without its {tags:,} lines of tags.")
