"""The difference between two systems' mean scores: its p-values, interval and power.

`family` is the number of comparisons that a result is corrected for.
"""

import bisect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from locant.statistics.sample import Number, Sample
from locant.statistics.solving import Solving, failure_bound
from locant.statistics.t_test import POWER, Component, TTest

LEVEL = 0.05
MOST_SEEDS = 1000


class Blocks(NamedTuple):
    """Two estimates of the variance of one seed's difference, for systems that share seeds."""

    of_pair: Component  # from these two systems' residuals
    pooled: Component  # from those of all the systems


@dataclass(frozen=True)
class Difference:
    """Tested by t tests, or by an exact test if runs either solve the task or fail.

    `Design.difference` supplies `blocks` and `failure`.
    """

    system: Sample
    against: Sample
    blocks: Blocks | None = None
    failure: Number = None  # the highest score of a failed run

    @property
    def delta(self) -> Number:
        return self.system.mean - self.against.mean

    @property
    def covers_seeds(self) -> bool:
        """Whether both sides have several runs. If not, the result holds for a checkpoint only."""
        return self.seeds > 1

    @property
    def seeds(self) -> int:
        return min(self.system.seeds, self.against.seeds)

    @cached_property
    def solving(self) -> Solving:
        sides = self.system, self.against
        return Solving(*sides, failure_bound(sides) if self.failure is None else self.failure)

    @property
    def p(self) -> Number:
        return self.p_different()

    def p_different(self, family: int = 1) -> Number:
        """The two-sided p-value for a true difference other than zero."""
        p = self._combined_t(lambda test, factor: factor * test.p, family)
        if np.any(self.solving.applies):
            p = np.where(self.solving.applies, family * self.solving.p, p)
        return np.minimum(p, 1.0)

    def p_within(self, margin: float, family: int = 1) -> Number:
        """The p-value for a true difference inside ±margin."""
        p = self._combined_t(lambda test, factor: factor * test.p_within(margin), family)
        if np.any(self.solving.may_apply):
            p = np.where(self.solving.may_apply, family * self.solving.p_within(margin), p)
        return np.minimum(p, 1.0)

    @property
    def interval(self) -> tuple[Number, Number]:
        return self.interval_at(LEVEL)

    def interval_at(self, level: float) -> tuple[Number, Number]:
        half = self._combined_t(lambda test, factor: test.half_width(level / factor))
        ends = np.array([self.delta - half, self.delta + half])
        if np.any(self.solving.applies):
            ends = np.where(self.solving.applies, self.solving.interval(level), ends)
        limit = np.maximum(self._largest_possible, abs(self.delta))
        low, high = np.clip(ends, -limit, limit)
        return low, high

    def detectable(self, level: float = LEVEL, family: int = 1, seeds: int | None = None) -> Number:
        """The true difference that a test at `level` finds with probability POWER.

        With `seeds`, for a study with that many on each side. It is infinite if no difference on
        the scale would do, and zero if the sample has no noise to estimate from.
        """
        size = self._combined_t(lambda test, factor: test.detectable(level / factor, seeds), family)
        if np.any(self.solving.applies):
            exact = self.solving.detectable(level / family, POWER, seeds or self.seeds)
            size = np.where(self.solving.applies, exact, size)
        return np.select([self.solving.stuck, size > self._largest_possible], [0, np.inf], size)[()]

    @cached_property
    def can_plan(self) -> bool:
        """Whether the runs give an estimate of what more seeds would detect."""
        return self.covers_seeds and bool(self.detectable())

    def seeds_needed(self, effect: float, level: float = LEVEL, family: int = 1) -> int | None:
        """The seeds that each system needs. None if unknown, or if MOST_SEEDS would not do."""
        if not self.can_plan:
            return None
        counts = range(2, MOST_SEEDS + 1)
        first = bisect.bisect(
            counts, False, key=lambda n: self.detectable(level, family, n) <= effect
        )
        return counts[first] if first < len(counts) else None

    @property
    def _largest_possible(self) -> float:
        return 100 if self.system.metric.bounded else np.inf

    @cached_property
    def _tests(self) -> list[TTest]:
        return [TTest(self.system, self.against, each) for each in (None, *(self.blocks or ()))]

    def _combined_t(self, value: Callable[[TTest, float], Number], family: int = 1) -> Number:
        """Combines the t tests' p-values or widths. `value` takes a test and a correction factor.

        Pooling assumes equal variances, which a few seeds cannot confirm. So a test on the pair
        alone must agree, at a milder correction. Welch's test can also pass alone, at a stricter
        one. The factors keep the level in scripts/simulate_statistics.py.
        """
        if not self.blocks:
            return value(self._tests[0], family)
        welch, of_pair, pooled = self._tests
        confirmed = np.minimum(value(welch, 1.3 + 0.2 * family), value(of_pair, 0.25 + family))
        together = np.maximum(value(pooled, family), confirmed)
        return np.minimum(together, value(welch, 2 * family))
