"""The sentences of a CoNLL-U treebank."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import conllu
from conllu.exceptions import ParseException

from locant.data.reading.text import fault, lines


def read_conllu(path: Path) -> Iterator[str]:
    numbered = enumerate((line.strip(" ") for line in lines(path)), start=1)
    for filled, group in groupby(numbered, key=lambda item: bool(item[1].strip())):
        if filled:
            yield from _sentence(path, list(group))


def _sentence(path: Path, block: list[tuple[int, str]]) -> Iterator[str]:
    words = [(number, line.split("\t")) for number, line in block if not line.startswith("#")]
    for number, fields in words:
        if len(fields) != 10:
            raise fault(path, number, f"{len(fields)} tab-separated fields, but expected 10")
    # Two sentences with no blank line between them would otherwise be read as one.
    plain = [(number, fields[0]) for number, fields in words if fields[0].isdigit()]
    for expected, (number, word_id) in enumerate(plain, start=1):
        if word_id != str(expected):
            raise fault(path, number, f"the word's id is {word_id}, but expected {expected}")
    if words:
        try:
            tokens = conllu.parse_token_and_metadata("\n".join(line for _, line in block))
        except ParseException as error:
            raise fault(path, block[0][0], f"broken sentence ({error})") from None
        yield tokens.metadata.get("text") or _surface(tokens)


def _surface(tokens: conllu.TokenList) -> str:
    """A multiword token (3-4) stands for its words, and an empty node (3.1) for nothing."""
    parts, covered = [], 0
    for token in tokens:
        match token["id"]:
            case (_, "-", last):
                covered = last
            case int(number) if number > covered:
                pass
            case _:
                continue
        space = "" if (token["misc"] or {}).get("SpaceAfter") == "No" else " "
        parts.append(token["form"] + space)
    return "".join(parts)
