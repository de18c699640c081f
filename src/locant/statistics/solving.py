"""Runs that either solve a task or fail, compared by how many solve it.

Their scores are far from normal. The test is Santner and Snell's exact one: it orders the outcomes
by the difference in the share solved, and takes the worst case over the unknown rates.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy import optimize, special

from locant.statistics.sample import Number, Sample

# Out of 100. Guessing between two answers scores about 50, so a failure may score up to GUESSED.
SOLVED, FAILED, GUESSED = 90, 10, 60
_SATURATED, STUCK = 5, 0.5  # points from the floor or the ceiling
_STEPS = 200
_DIFFERENCES = np.linspace(-1, 1, 2 * _STEPS + 1)


def success_scores(sample: Sample) -> Float[np.ndarray, "*trials seeds"]:
    """Each run's score, where 100 is the best."""
    return 100 - sample.scores if sample.metric.lower_is_better else sample.scores


def solved(sample: Sample) -> Bool[np.ndarray, "*trials seeds"]:
    return success_scores(sample) >= SOLVED


def failure_bound(samples: Iterable[Sample]) -> Number:
    """The highest score of a failed run: GUESSED if a system has both solved and guessing runs."""
    split = [solved(s).any(axis=-1) & (success_scores(s) <= GUESSED).any(axis=-1) for s in samples]
    return np.where(np.any(split, axis=0), GUESSED, FAILED)


@dataclass(frozen=True)
class Solving:
    """The exact test of two systems' success rates, with results converted to points of score."""

    system: Sample
    against: Sample
    failure: Number

    @functools.cached_property
    def applies(self) -> Number:
        """Whether runs solve and runs fail with none between, or all are stuck at one end."""
        is_solved = self._scores >= SOLVED
        return (self._at_the_ends & is_solved.any(axis=-1) & ~is_solved.all(axis=-1)) | self.stuck

    @functools.cached_property
    def may_apply(self) -> Number:
        """Whether it applies, or the runs are all near one end but more seeds might not be."""
        split_elsewhere = (self.failure == GUESSED) & self._at_the_ends
        return self.applies | self.saturated | split_elsewhere

    @property
    def _at_the_ends(self) -> Number:
        ended = (self._scores >= SOLVED) | (self._scores <= np.expand_dims(self.failure, -1))
        return self._is_eligible & ended.all(axis=-1)

    @property
    def stuck(self) -> Number:
        """Whether every run is at the floor, or every run at the ceiling."""
        return self._near_an_end(STUCK)

    @property
    def saturated(self) -> Number:
        return self._near_an_end(_SATURATED)

    def _near_an_end(self, points: float) -> Number:
        floor, ceiling = abs(self._scores).max(axis=-1), 100 - self._scores.min(axis=-1)
        return self._is_eligible & (np.minimum(floor, ceiling) < points)

    @property
    def counts(self) -> list[list[int]]:
        """For each side, the runs that solved the task and the runs in all."""
        return [[int(solved(side).sum()), side.seeds] for side in (self.system, self.against)]

    @functools.cached_property
    def p(self) -> Number:
        return 2 * self._tails(0).min(axis=0)

    def p_within(self, margin: float) -> Number:
        return np.maximum(self._tails(-margin)[0], self._tails(margin)[1])

    def _tails(self, value: float) -> Float[np.ndarray, "2 ..."]:
        """The p-values for a true difference above `value`, and for one below it."""
        rate = self._rate + (value - self._delta) / self._gap if value else 0 * self._rate
        # Both round so that the null hypothesis grows.
        ends = np.ceil((1 + rate) * _STEPS), np.ceil((1 - rate) * _STEPS)
        indices = np.clip(ends, 0, 2 * _STEPS).astype(int)
        return np.take_along_axis(self._tail_curves, indices[..., None], -1)[..., 0]

    def interval(self, level: float) -> tuple[Number, Number]:
        above, below = _DIFFERENCES[np.maximum((self._tail_curves < level / 2).sum(axis=-1) - 1, 0)]
        low, high = (self._delta + self._gap * (end - self._rate) for end in (above, -below))
        return low, high

    def detectable(self, level: float, power: float, seeds: int) -> Number:
        """The smallest difference that `seeds` a side detect, for rates on either side of a half.

        One side's successes plus the other's failures are then binomial.
        """
        runs = 2 * seeds
        rare = special.bdtrc(np.arange(runs), runs, 0.5) < level / 2
        if not rare.any():
            return np.inf * self._gap
        rate = optimize.brentq(lambda p: special.bdtrc(rare.argmax(), runs, p) - power, 0.5, 1)
        return (2 * rate - 1) * self._gap

    @property
    def _is_eligible(self) -> bool:
        return self.system.metric.bounded and min(self.system.seeds, self.against.seeds) > 1

    @functools.cached_property
    def _scores(self) -> Float[np.ndarray, "*trials runs"]:
        return np.concatenate([success_scores(self.system), success_scores(self.against)], axis=-1)

    @property
    def _delta(self) -> Number:
        return self.system.mean - self.against.mean

    @functools.cached_property
    def _rate(self) -> Number:
        """The difference in the share solved, with the sign that it has in the score."""
        system, against = (solved(side).mean(axis=-1) for side in (self.system, self.against))
        return self.system.metric.oriented(system - against)

    @functools.cached_property
    def _gap(self) -> Number:
        """The mean score of solved runs, or 100 if none, less that of failed runs, or 0 if none."""

        def mean(runs: Bool[np.ndarray, "*trials runs"], unseen: float) -> Number:
            total = np.sum(self._scores, axis=-1, where=runs)
            return np.where(runs.any(axis=-1), total / np.maximum(runs.sum(axis=-1), 1), unseen)

        return mean(self._scores >= SOLVED, 100) - mean(self._scores < SOLVED, 0)

    @functools.cached_property
    def _tail_curves(self) -> Float[np.ndarray, "2 *trials differences"]:
        m, n = self.system.seeds, self.against.seeds
        observed, which = np.unique(np.rint(self._rate * m * n), return_inverse=True)
        curves = [[_tail(m, n, k) for k in observed], [_tail(n, m, -k) for k in observed]]
        return np.array(curves)[:, which.reshape(np.shape(self._rate))]


@functools.cache
def _tail(m: int, n: int, observed: float) -> Float[np.ndarray, " differences"]:
    """The largest P(k/m - l/n >= observed/mn), for k of m and l of n runs that solve the task.

    For each true difference in the rates, it is the largest over all rates that differ by no more.
    """
    rates = np.linspace(0, 1, _STEPS + 1)[:, None]
    of_m, of_n = np.arange(m + 1), np.arange(n + 1)
    first, second = (
        special.binom(runs, k) * rates**k * (1 - rates) ** (runs - k)
        for runs, k in ((m, of_m), (n, of_n))
    )
    chance = first @ (of_m[:, None] * n - of_n * m >= observed) @ second.T
    return np.maximum.accumulate([chance.diagonal(-k).max() for k in range(-_STEPS, _STEPS + 1)])
