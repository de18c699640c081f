"""The sentences of a CoNLL-U treebank."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import conllu
from conllu.exceptions import ParseException

from locant.data.formats.text import fault, lines
from locant.nouns import count_of


class Row(NamedTuple):
    line: int
    id: str  # 3 for a word, 3-4 for a multiword token and 3.1 for an empty node
    form: str
    head: str


def read_conllu(path: Path) -> Iterator[str]:
    """Yields each sentence's text. The file does not need to have trees."""
    return (text for text, _ in sentences(path))


def sentences(path: Path) -> Iterator[tuple[str, list[Row]]]:
    numbered = enumerate((line.strip(" ") for line in lines(path)), start=1)
    for filled, group in groupby(numbered, key=lambda item: bool(item[1].strip())):
        if filled and (rows := _rows(path, block := list(group))):
            try:
                tokens = conllu.parse_token_and_metadata("\n".join(line for _, line in block))
            except (ParseException, ValueError) as error:
                raise fault(path, block[0][0], f"broken sentence ({error})") from None
            yield tokens.metadata.get("text") or _surface(tokens), rows


def _rows(path: Path, block: list[tuple[int, str]]) -> list[Row]:
    rows = []
    for number, line in block:
        if not line.startswith("#"):
            if len(fields := line.split("\t")) != 10:
                raise fault(
                    path,
                    number,
                    f"{count_of(len(fields), 'tab-separated fields')}, but expected 10",
                )
            rows.append(Row(number, fields[0], fields[1], fields[6]))
    # Two sentences with no blank line between them would otherwise be read as one.
    for expected, word in enumerate((row for row in rows if row.id.isdigit()), start=1):
        if word.id != str(expected):
            raise fault(path, word.line, f"the word's id is {word.id}, but expected {expected}")
    return rows


def _surface(tokens: conllu.TokenList) -> str:
    """Joins the tokens. A multiword token (3-4) replaces its words. Empty nodes are skipped."""
    parts, covered = [], 0
    for token in tokens:
        match token["id"]:
            case (_, "-", last):
                covered = last
            case int(number) if number > covered:
                pass
            case _:
                continue
        space = "" if (token.get("misc") or {}).get("SpaceAfter") == "No" else " "
        parts.append(token["form"] + space)
    return "".join(parts)
