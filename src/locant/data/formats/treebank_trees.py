"""The dependency trees of a CoNLL-U treebank, each checked against its sentence."""

from collections.abc import Iterator
from pathlib import Path

from locant.data.formats.text import fault
from locant.data.formats.treebank import Row, sentences
from locant.data.trees.tree import Tree, letters, preorder
from locant.errors import InputError


def read_trees(path: Path) -> Iterator[Tree]:
    """Yields the basic dependency trees, without empty nodes, each checked against its text."""
    empty = True
    for text, rows in sentences(path):
        empty, words = False, [row for row in rows if row.id.isdigit()]
        if not words:
            raise fault(path, rows[0].line, "the sentence has no words")
        heads = _heads(path, words)
        forms = _written_forms(path, rows, heads)
        _require_spelling(path, words, forms, text)
        yield Tree.of(text.strip(), forms, heads)
    if empty:
        raise InputError(f"no sentences in {path}.")


def _heads(path: Path, words: list[Row]) -> list[int]:
    heads: list[int] = []
    for word in words:
        if not word.head.isdecimal() or int(word.head) > len(words):
            cause = f"the head is {word.head!r}, but must be a number from 0 to {len(words)}"
            raise fault(path, word.line, cause)
        if int(word.head) == 0 and 0 in heads:
            raise fault(path, word.line, f"a second root, after word {heads.index(0) + 1}")
        heads.append(int(word.head))
    if stray := set(range(1, len(words) + 1)).difference(preorder(heads)):
        walk = [min(stray)]
        while walk.count(walk[-1]) == 1:
            walk.append(heads[walk[-1] - 1])
        cycle = walk[walk.index(walk[-1]) :]
        cause = f"the heads form a cycle, {' -> '.join(map(str, cycle))}"
        raise fault(path, words[cycle[0] - 1].line, cause)
    return heads


def _written_forms(path: Path, rows: list[Row], heads: list[int]) -> list[str]:
    """Each word's letters as the text has them.

    If a multiword token is not its words joined, as "zum" is not "zu" and "dem", then the word
    nearest the root gets all of its letters.
    """
    forms = [letters(row.form) for row in rows if row.id.isdigit()]
    for token in (row for row in rows if "-" in row.id):
        first, last = map(int, token.id.split("-"))
        if last > len(forms):
            raise fault(path, token.line, f"the token {token.id} ends after the last word")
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


def _require_spelling(path: Path, words: list[Row], forms: list[str], text: str) -> None:
    rest = letters(text)
    for word, form in zip(words, forms, strict=True):
        if not rest.startswith(form):
            found = f"goes on with {rest[: len(form) + 10]!r}" if rest else "has ended"
            raise fault(path, word.line, f"the word is {form!r}, but the sentence's text {found}")
        rest = rest.removeprefix(form)
    if rest:
        cause = f"this is the last word, but the sentence's text goes on with {rest[:20]!r}"
        raise fault(path, words[-1].line, cause)
