"""Looking at a study as seeds are added, without raising its rate of false verdicts.

The looks are fixed beforehand, and the level is divided among them. That holds for any test,
however few its degrees of freedom, which the boundaries derived for normal statistics do not.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from locant.errors import InputError
from locant.statistics.comparison import Comparison, Pair, declared
from locant.statistics.difference import Difference

_GROWTH = 1.5


def looks(first: int, most: int) -> list[int]:
    """The seeds at each look. Each look costs some of the level, so they grow by half."""
    seeds = [max(first, 2)]
    if most < seeds[0]:
        raise InputError(f"--max-seeds must be at least the {seeds[0]} seeds of the first look.")
    while seeds[-1] < most:
        seeds.append(min(most, math.ceil(_GROWTH * seeds[-1])))
    return seeds


def shares(seeds: Sequence[int]) -> list[float]:
    """Each look's share of the level. It grows as the seeds squared, to keep most for the last."""
    return [n**2 / sum(each**2 for each in seeds) for n in seeds]


def over_looks(
    seen: Sequence[Mapping[Pair, Difference]],
    seeds: Sequence[int],
    family: int,
    margin: float | None,
) -> list[Comparison]:
    """Each comparison as of the look that decided it, or else of its latest.

    `seen` has the differences that were new at each look so far, and `seeds` is the whole plan.
    """
    latest: dict[Pair, Difference] = {}
    spent: dict[Pair, float] = {}
    comparisons: list[Comparison] = []
    for differences, share in zip(seen, shares(seeds), strict=False):
        closed = {each.pair for each in comparisons if np.all(each.decided)}
        for pair in (pair for pair in differences if pair not in closed):
            latest[pair], spent[pair] = differences[pair], share
        comparisons = declared(latest, family, margin, spent)
    return comparisons
