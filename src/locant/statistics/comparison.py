"""Comparisons between named systems: which count, what their verdicts are, and who wins."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from locant.errors import InputError
from locant.statistics.design import Pair as Pair
from locant.statistics.difference import LEVEL, Difference
from locant.statistics.sample import Number, Sample

Verdict = Literal["different", "equivalent", "undecided"]
_GROWTH = 1.5  # of the seeds, from one interim analysis to the next


@dataclass(frozen=True)
class Comparison:
    system: str
    against: str
    difference: Difference
    p: Number  # if declared, corrected for the other comparisons and the interim analyses
    family: int  # the number of declared comparisons; 0 if this one is exploratory
    margin: float | None = None
    p_within: Number = 1.0  # for a difference inside the margin, corrected in the same way
    share: float = 1.0  # of LEVEL, which this interim analysis may spend

    @property
    def pair(self) -> Pair:
        return self.system, self.against

    @property
    def shown(self) -> Number:
        """Whether the difference is significant."""
        return self.p < LEVEL

    @property
    def within(self) -> Number:
        """Whether the systems are shown to be equivalent within the margin."""
        return self.p_within < LEVEL

    @property
    def decided(self) -> Number:
        return self.shown | self.within

    @property
    def verdict(self) -> Verdict:
        return "different" if self.shown else "equivalent" if self.within else "undecided"

    @property
    def interval(self) -> tuple[Number, Number]:
        """The 95% interval, which holds over all interim analyses but for this comparison alone."""
        return self.difference.interval_at(LEVEL * self.share)

    @property
    def detectable(self) -> Number:
        """The detectable difference, at the strictest step of Holm's method."""
        return self.difference.detectable(LEVEL * self.share, max(self.family, 1))

    def seeds_needed(self, effect: float) -> int | None:
        """The seeds per system that a study with no interim analysis needs for this effect."""
        return self.difference.seeds_needed(effect, family=max(self.family, 1))

    @property
    def seeds_to_decide(self) -> int | None:
        """The seeds per system that should reach a verdict, if the difference is as observed.

        For equivalence, the effect is the distance to the margin. None if unknown, or out of reach.
        """
        difference, size = self.difference, abs(self.difference.delta)
        plans = [self.seeds_needed(size)]
        if self.margin and size < self.margin and not difference.solving.may_apply:
            plans.append(self.seeds_needed(self.margin - size))
        seeds = min(filter(None, plans), default=None)
        return seeds and max(seeds, difference.seeds + 1)

    def to_json(self, effect: float) -> dict[str, Any]:
        difference = self.difference
        low, high = self.interval
        detectable = float(self.detectable)
        return {
            "system": self.system,
            "against": self.against,
            "delta": float(difference.delta),
            "low": float(low),
            "high": float(high),
            "p": float(self.p),
            "p_uncorrected": float(difference.p),
            "verdict": self.verdict,
            "covers_seeds": difference.covers_seeds,
            "detectable": detectable if 0 < detectable < math.inf else None,
            "seeds_needed": self.seeds_needed(effect),
            "seeds_to_decide": None if self.decided else self.seeds_to_decide,
            "solved": difference.solving.counts if difference.solving.applies else None,
        }


def declared(
    differences: Mapping[Pair, Difference],
    family: int | None = None,
    margin: float | None = None,
    shares: Mapping[Pair, float] = {},
) -> list[Comparison]:
    """Holm-corrected comparisons. `family` also counts those that a failed run prevented."""
    if not differences:
        return []
    family = family or len(differences)

    def corrected(p: Callable[[Difference, int], Number]) -> Float[np.ndarray, " pairs ..."]:
        steps = range(family, family - len(differences), -1)
        spent = [(each, shares.get(pair, 1)) for pair, each in differences.items()]
        return holm(np.array([[p(each, left) / share for each, share in spent] for left in steps]))

    differ = corrected(Difference.p_different)
    within = corrected(lambda each, left: each.p_within(margin, left) if margin else 1.0)
    return [
        Comparison(*pair, difference, p, family, margin, p_within, shares.get(pair, 1))
        for (pair, difference), p, p_within in zip(differences.items(), differ, within, strict=True)
    ]


def holm(steps: Float[np.ndarray, "steps pairs ..."]) -> Float[np.ndarray, " pairs ..."]:
    """Holm's method. Step k has every p-value, corrected for all but k of the comparisons.

    Each step takes the smallest p-value that is left, raised to at least that of the step before.
    """
    adjusted, floor = np.full(steps.shape[1:], np.nan), 0.0
    for p_values in steps:
        left = np.where(np.isnan(adjusted), p_values, np.inf)
        floor = np.clip(left.min(axis=0), floor, 1)
        np.put_along_axis(adjusted, left.argmin(axis=0)[None], floor, axis=0)
    return adjusted


def interim_analyses(first: int, most: int) -> list[int]:
    """The seeds at each analysis of a study that adds seeds until it is decided."""
    seeds = [max(first, 2)]
    if most < seeds[0]:
        raise InputError(
            f"--max-seeds must be at least {seeds[0]}, the seeds that start the study."
        )
    while seeds[-1] < most:
        seeds.append(min(most, math.ceil(_GROWTH * seeds[-1])))
    return seeds


def shares(seeds: Sequence[int]) -> list[float]:
    """Each analysis's share of the level. It grows as the seeds squared, to keep most for the last.

    Dividing the level holds for any test, unlike the boundaries derived for normal statistics.
    """
    return [n**2 / sum(each**2 for each in seeds) for n in seeds]


def sequential(
    seen: Sequence[Mapping[Pair, Difference]],
    seeds: Sequence[int],
    family: int,
    margin: float | None,
) -> list[Comparison]:
    """Each comparison as of the interim analysis that decided it, or else of its latest.

    `seen` has the differences that were new at each analysis so far. `seeds` is the whole plan.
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


def other_pairs(names: Sequence[str], taken: Sequence[Pair]) -> list[Pair]:
    seen = set(map(frozenset, taken))
    return [(b, a) for a, b in combinations(names, 2) if frozenset((a, b)) not in seen]


def winner(samples: Mapping[str, Sample], comparisons: Sequence[Comparison]) -> str | None:
    """The best system, if it is shown to beat each of the others across seeds."""
    if len(samples) < 2:
        return None
    best = max(samples, key=lambda name: samples[name].oriented_mean)
    beaten = {
        name
        for each in comparisons
        if best in each.pair and each.shown and each.difference.covers_seeds
        for name in each.pair
    }
    return best if beaten == samples.keys() else None
