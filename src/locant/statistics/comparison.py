"""Comparisons between named systems: which count, which show a difference, and who wins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from locant.statistics.difference import LEVEL, Difference, Sample, holm

Pair = tuple[str, str]  # a system, and the one that it is compared against


@dataclass(frozen=True)
class Comparison:
    system: str
    against: str
    difference: Difference
    p: float  # Holm's, if declared
    family: int  # the number of declared comparisons; 0 if this one is exploratory

    @property
    def pair(self) -> Pair:
        return self.system, self.against

    @property
    def shown(self) -> bool:
        return self.p < LEVEL

    @property
    def level(self) -> float:
        """The strictest level that Holm's method can hold this comparison to."""
        return LEVEL / max(self.family, 1)

    def to_json(self, effect: float) -> dict[str, Any]:
        difference = self.difference
        low, high = difference.interval
        needed = difference.seeds_needed(effect, self.level) if difference.covers_seeds else None
        return {
            "system": self.system,
            "against": self.against,
            "delta": difference.delta,
            "low": low,
            "high": high,
            "p": self.p,
            "p_uncorrected": difference.p,
            "covers_seeds": difference.covers_seeds,
            "detectable": difference.detectable(self.level) or None,
            "seeds_needed": needed,
        }


def declared(differences: Mapping[Pair, Difference], family: int | None = None) -> list[Comparison]:
    """Holm-corrected comparisons. `family` also counts those that a failed run prevented."""
    family = family or len(differences)
    p_values = [difference.p for difference in differences.values()]
    corrected = holm(p_values + [1.0] * (family - len(p_values)))
    return [
        Comparison(*pair, difference, p, family)
        for (pair, difference), p in zip(differences.items(), corrected, strict=False)
    ]


def exploratory(pair: Pair, difference: Difference) -> Comparison:
    return Comparison(*pair, difference, difference.p, family=0)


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
