"""The sentences of a CoNLL-U treebank, and their dependency trees."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import conllu
from conllu.exceptions import ParseException

from locant.data.formats.text import error_at, lines
from locant.data.trees import Tree, letters, preorder
from locant.errors import InputError
from locant.nouns import count_of


class TokenLine(NamedTuple):
    line: int
    id: str  # 3 for a word, 3-4 for a multiword token and 3.1 for an empty node
    form: str
    head: str


def read_conllu(path: Path) -> Iterator[str]:
    """Yields each sentence's text. The file does not need to have trees."""
    return (text for text, _ in sentences(path))


def sentences(path: Path) -> Iterator[tuple[str, list[TokenLine]]]:
    numbered = enumerate((line.strip(" ") for line in lines(path)), start=1)
    for filled, group in groupby(numbered, key=lambda item: bool(item[1].strip())):
        if filled and (entries := _token_lines(path, block := list(group))):
            try:
                tokens = conllu.parse_token_and_metadata("\n".join(line for _, line in block))
            except (ParseException, ValueError) as error:
                raise error_at(path, block[0][0], f"broken sentence ({error})") from None
            yield tokens.metadata.get("text") or _surface(tokens), entries


def _token_lines(path: Path, block: list[tuple[int, str]]) -> list[TokenLine]:
    entries = []
    for number, line in block:
        if not line.startswith("#"):
            if len(fields := line.split("\t")) != 10:
                found = count_of(len(fields), "tab-separated fields")
                raise error_at(path, number, f"{found}, but expected 10")
            entries.append(TokenLine(number, fields[0], fields[1], fields[6]))
    # Two sentences with no blank line between them would otherwise be read as one.
    for expected, word in enumerate((entry for entry in entries if entry.id.isdigit()), start=1):
        if word.id != str(expected):
            raise error_at(path, word.line, f"the word's id is {word.id}, but expected {expected}")
    return entries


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


def read_trees(path: Path) -> Iterator[Tree]:
    """Yields the basic dependency trees, without empty nodes, each checked against its text."""
    empty = True
    for text, entries in sentences(path):
        empty, words = False, [entry for entry in entries if entry.id.isdigit()]
        if not words:
            raise error_at(path, entries[0].line, "the sentence has no words")
        heads = _heads(path, words)
        forms = _written_forms(path, entries, heads)
        _require_matching_text(path, words, forms, text)
        yield Tree.of(text.strip(), forms, heads)
    if empty:
        raise InputError(f"no sentences in {path}.")


def _heads(path: Path, words: list[TokenLine]) -> list[int]:
    heads: list[int] = []
    for word in words:
        if not word.head.isdecimal() or int(word.head) > len(words):
            cause = f"the head is {word.head!r}, but must be a number from 0 to {len(words)}"
            raise error_at(path, word.line, cause)
        if int(word.head) == 0 and 0 in heads:
            raise error_at(path, word.line, f"a second root, after word {heads.index(0) + 1}")
        heads.append(int(word.head))
    if stray := set(range(1, len(words) + 1)).difference(preorder(heads)):
        walk = [min(stray)]
        while walk.count(walk[-1]) == 1:
            walk.append(heads[walk[-1] - 1])
        cycle = walk[walk.index(walk[-1]) :]
        cause = f"the heads form a cycle, {' -> '.join(map(str, cycle))}"
        raise error_at(path, words[cycle[0] - 1].line, cause)
    return heads


def _written_forms(path: Path, entries: list[TokenLine], heads: list[int]) -> list[str]:
    """Each word's letters as the text has them.

    If a multiword token is not its words joined, as "zum" is not "zu" and "dem", then the word
    nearest the root gets all of its letters.
    """
    forms = [letters(entry.form) for entry in entries if entry.id.isdigit()]
    for token in (entry for entry in entries if "-" in entry.id):
        first, last = map(int, token.id.split("-"))
        if last > len(forms):
            raise error_at(path, token.line, f"the token {token.id} ends after the last word")
        if "".join(forms[first - 1 : last]) != letters(token.form):
            span = range(first, last + 1)
            highest = min(span, key=lambda word: _depth(word, heads))
            forms[first - 1 : last] = [letters(token.form) if i == highest else "" for i in span]
    return forms


def _depth(word: int, heads: list[int]) -> int:
    depth = 0
    while word := heads[word - 1]:
        depth += 1
    return depth


def _require_matching_text(path: Path, words: list[TokenLine], forms: list[str], text: str) -> None:
    rest = letters(text)
    for word, form in zip(words, forms, strict=True):
        if not rest.startswith(form):
            found = f"goes on with {rest[: len(form) + 10]!r}" if rest else "has ended"
            cause = f"the word is {form!r}, but the sentence's text {found}"
            raise error_at(path, word.line, cause)
        rest = rest.removeprefix(form)
    if rest:
        cause = f"this is the last word, but the sentence's text goes on with {rest[:20]!r}"
        raise error_at(path, words[-1].line, cause)
