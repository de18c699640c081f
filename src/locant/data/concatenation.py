"""Longer test sentences, made by joining neighbouring ones."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import TypeVar

from locant.data.corpus import Pair

CONCATENATED = "concatenated"

_Item = TypeVar("_Item")


def groups(items: Sequence[_Item], most: int) -> Iterator[Sequence[_Item]]:
    """Groups of 2, 3, ..., `most` neighbours in turn. A single last item joins the last group.

    Each item is used once, because significance tests assume that lines are independent.
    """
    start, sizes = 0, cycle(range(2, min(most, len(items)) + 1))
    while start < len(items):
        end = start + next(sizes)
        end += end == len(items) - 1
        yield items[start:end]
        start = end


def join_pairs(pairs: Sequence[Pair]) -> Pair:
    return Pair(*(" ".join(filter(None, side)) for side in zip(*pairs, strict=True)))
