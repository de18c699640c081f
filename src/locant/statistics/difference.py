"""The difference between two systems' mean scores, with the noise of seeds and of sentences.

docs/reference/statistics.md gives the model. In short, a seed's result on a sentence is

    system + seed + sentence + system x sentence + residual,

the sentence term cancels in a difference, and each of the others is estimated once.
"""

import bisect
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy import optimize, special

from locant.metrics.metric import Metric

LEVEL = 0.05
POWER = 0.8
MOST_SEEDS = 1000
_ROUNDING = 1e-18  # a variance below this is what float64 leaves of zero


class Sample(NamedTuple):
    """One system's runs, as far as a difference needs them."""

    scores: Float[np.ndarray, " seeds"]
    influence: Float[np.ndarray, " sentences"]  # on the mean score; the squares sum to a variance
    seed_variance: float  # between the runs' scores
    residual_variance: float  # the part of that which a larger test set would remove
    metric: Metric

    @classmethod
    def of(cls, counts: Float[np.ndarray, "seeds sentences counts"], metric: Metric) -> Self:
        """The jackknife: a sentence's influence is how the score moves when it is left out."""
        seeds, sentences = counts.shape[:2]
        totals = counts.sum(axis=1)
        scores, without = metric.score(totals), metric.score(totals[:, None] - counts)
        by_seed = (without.mean(axis=1, keepdims=True) - without) * math.sqrt(1 - 1 / sentences)
        if seeds == 1:
            return cls(scores, by_seed[0], 0.0, 0.0, metric)
        residual = by_seed.var(axis=0, ddof=1).sum()
        return cls(scores, by_seed.mean(axis=0), float(scores.var(ddof=1)), float(residual), metric)

    @property
    def seeds(self) -> int:
        return len(self.scores)

    @property
    def oriented_mean(self) -> float:
        """The mean score, with the sign that makes higher better."""
        return self.metric.oriented(float(self.scores.mean()))


class Component(NamedTuple):
    """One source of a difference's variance, as estimated."""

    variance: float
    freedom: float

    @classmethod
    def sum(cls, parts: Sequence["Component"]) -> Self:
        """Welch and Satterthwaite's degrees of freedom."""
        variance = sum(part.variance for part in parts)
        if variance < _ROUNDING:
            return cls(0.0, 1.0)
        return cls(variance, variance**2 / sum(part.variance**2 / part.freedom for part in parts))

    def bound(self, confidence: float) -> "Component":
        """The value that the true variance lies below, with this confidence."""
        scale = self.freedom / special.chdtri(self.freedom, confidence)
        return Component(self.variance * float(scale), self.freedom)


@dataclass(frozen=True)
class Difference:
    system: Sample
    against: Sample

    @property
    def delta(self) -> float:
        return float(self.system.scores.mean() - self.against.scores.mean())

    @property
    def covers_seeds(self) -> bool:
        """Whether both sides have several runs. If not, the result holds for a checkpoint only."""
        return min(self.system.seeds, self.against.seeds) > 1

    @property
    def p(self) -> float:
        variance, freedom = self._noise(self._seed_parts())
        if variance > 0:
            return 2 * float(special.stdtr(freedom, -abs(self.delta) / math.sqrt(variance)))
        # Every sentence tells the same story, so the sign test is all that is left.
        return 2.0**-self._sentence_part.freedom if self.delta else 1.0

    @property
    def interval(self) -> tuple[float, float]:
        variance, freedom = self._noise(self._seed_parts())
        margin = math.sqrt(variance) * float(special.stdtrit(freedom, 1 - LEVEL / 2))
        if variance == 0:
            # This share of sentences could tell another story, and still be missed by the sample.
            scale = 100 if self.system.metric.bounded else float(self.against.scores.mean())
            margin = scale * (1 - (LEVEL / 2) ** (1 / len(self.system.influence)))
        return self.delta - margin, self.delta + margin

    def detectable(self, level: float = LEVEL, seeds: int | None = None) -> float:
        """The true difference that a test at `level` finds with probability POWER.

        With `seeds`, for a study with that many on each side.
        """
        observed = Component.sum(self._seed_parts())
        # More often than not a few seeds understate their spread, so take the median bound.
        scale = observed.bound(0.5).variance / observed.variance if observed.variance else 1
        parts = self._seed_parts(seeds)
        variance = scale * Component.sum(parts).variance + self._sentence_part.variance
        return math.sqrt(variance) * _noncentrality(self._noise(parts).freedom, level)

    def seeds_needed(self, effect: float, level: float = LEVEL) -> int | None:
        """The seeds that each system needs. None if the test set is too small for MOST_SEEDS."""
        counts = range(2, MOST_SEEDS + 1)
        first = bisect.bisect(counts, False, key=lambda n: self.detectable(level, n) <= effect)
        return counts[first] if first < len(counts) else None

    def _noise(self, seed_parts: list[Component]) -> Component:
        """The difference's whole variance, with cautious degrees of freedom.

        Seeds that agree by chance would also raise the freedom, and the two errors compound.
        Taking the seeds at their upper quartile, for the freedom alone, keeps the test's level.
        """
        cautious = Component.sum([self._sentence_part, *(part.bound(0.75) for part in seed_parts)])
        return Component(
            Component.sum([self._sentence_part, *seed_parts]).variance, cautious.freedom
        )

    def _seed_parts(self, seeds: int | None = None) -> list[Component]:
        return [
            # Runs can agree by chance more closely than their sentences allow.
            Component(max(side.seed_variance, side.residual_variance) / runs, runs - 1)
            for side in (self.system, self.against)
            if (runs := seeds or side.seeds) > 1
        ]

    @functools.cached_property
    def _sentence_part(self) -> Component:
        """System x sentence. The residuals are taken out, since the seeds' spread holds them."""
        influence = self.system.influence - self.against.influence
        residual = sum(side.residual_variance / side.seeds for side in (self.system, self.against))
        return Component(max(0.0, float(influence @ influence) - residual), len(influence) - 1)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction: the k-th smallest of m, times m - k + 1, and never below a smaller."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1)[np.argsort(order)].tolist()


def _noncentrality(freedom: float, level: float) -> float:
    """How many standard errors from zero a true difference must be, for the t test's POWER."""
    critical = special.stdtrit(freedom, 1 - level / 2)
    # P(Z + shift > critical * S) is past POWER once shift is 2 * critical + 2, for any freedom.
    return optimize.brentq(
        lambda shift: 1 - special.nctdtr(freedom, shift, critical) - POWER, 0, 2 * critical + 2
    )
