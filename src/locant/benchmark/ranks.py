"""Each scheme's rank, and the ranks that the noise of seeds and examples leaves open to it."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from locant.statistics.comparison import Comparison, declared
from locant.statistics.difference import LEVEL, Difference
from locant.statistics.sample import Sample


class Standing(NamedTuple):
    rank: int  # by mean score. Ties share the better rank
    comparisons: list[Comparison]  # with each of the others, corrected for their number

    @property
    def above(self) -> list[str]:
        """The schemes that it is shown to beat."""
        return [c.against for c in self.comparisons if is_shown(c) and _lead(c) > 0]

    @property
    def below(self) -> list[str]:
        return [c.against for c in self.comparisons if is_shown(c) and _lead(c) < 0]

    @property
    def all_or_none(self) -> list[Comparison]:
        """Those not shown, though every run of one side solved the task and the other's failed."""
        return [c for c in self.comparisons if not is_shown(c) and _is_all_or_none(c.difference)]

    @property
    def interval(self) -> tuple[int, int]:
        """The best and the worst rank. It misses the true one only if a verdict is wrong."""
        return 1 + len(self.below), 1 + len(self.comparisons) - len(self.above)


def is_shown(comparison: Comparison) -> bool:
    """Whether the schemes differ. One seed can show that only of its own weights."""
    return bool(comparison.shown and comparison.difference.covers_seeds)


def _is_all_or_none(difference: Difference) -> bool:
    shares = {solved / runs for solved, runs in difference.solving.counts}
    return bool(difference.solving.applies) and shares == {0, 1}


def seeds_to_show(comparison: Comparison) -> int:
    """The seeds with which the exact test shows an all-or-none outcome against the rival's runs."""
    n = comparison.difference.against.seeds

    def p(m: int) -> float:  # at the rate that makes the outcome likeliest
        return 2 * comparison.family * (m / (m + n)) ** m * (n / (m + n)) ** n

    return next(m for m in count(2) if p(m) < LEVEL)


def _lead(comparison: Comparison) -> float:
    return comparison.difference.system.metric.oriented(comparison.difference.delta)


def standings(samples: Mapping[str, Sample]) -> dict[str, Standing]:
    """Seeds count as independent, since a record's need not be those of a new scheme."""
    found = {}
    for name, ours in samples.items():
        others = {other: theirs for other, theirs in samples.items() if other != name}
        differences = {(name, other): Difference(ours, theirs) for other, theirs in others.items()}
        ahead = sum(x.oriented_mean > ours.oriented_mean + 1e-9 for x in others.values())
        found[name] = Standing(1 + int(ahead), declared(differences))
    return found


def mean_over_tasks(samples: Sequence[Sample]) -> Sample:
    """Each seed's mean score. The tasks are fixed, and their examples are drawn independently."""
    scores = np.mean([sample.scores for sample in samples], axis=0)
    influence = np.concatenate([sample.influence for sample in samples], axis=-1) / len(samples)
    return Sample(scores, influence, samples[0].metric, min(sample.freedom for sample in samples))
