"""A t test of two systems' mean scores, with the noise of seeds and of the test set's units.

docs/reference/statistics.md gives the model. In short, a seed's result on a unit is

    system + seed + system x seed + unit + system x unit + residual,

the unit term cancels in a difference, and so does the seed term if the test is blocked by seed.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special

from locant.statistics.sample import Number, Sample

POWER = 0.8
ROUNDING = 1e-18  # a variance below this is rounding error


class Component(NamedTuple):
    """One source of a difference's variance, with the degrees of freedom of its estimate."""

    variance: Number
    dof: Number

    @classmethod
    def sum(cls, parts: Sequence["Component"]) -> Self:
        """The summed variance, with the Welch-Satterthwaite degrees of freedom."""
        variance = sum(part.variance for part in parts)
        is_positive = variance > ROUNDING
        denominator = np.where(is_positive, sum(part.variance**2 / part.dof for part in parts), 1)
        return cls(variance * is_positive, np.where(is_positive, variance**2 / denominator, 1))

    def bound(self, confidence: float) -> "Component":
        """The value that the true variance lies below, with this confidence."""
        scale = self.dof / special.chdtri(self.dof, confidence)
        return Component(self.variance * scale, self.dof)


@dataclass(frozen=True)
class TTest:
    system: Sample
    against: Sample
    blocked: Component | None = None  # the variance of one seed's difference, if seeds are shared

    @functools.cached_property
    def p(self) -> Number:
        # With no variance, as when every unit gives the same difference, use the sign test.
        sign = np.where(self._delta == 0, 1.0, 2.0 ** (1 - self.system.units))
        return np.where(self._is_noisy, 2 * self._tail(abs(self._delta)), sign)

    def p_within(self, margin: float) -> Number:
        """The p-value for a true difference inside ±margin: the larger of two one-sided tests'."""
        distance = margin - abs(self._delta)
        # With no noise, use the chance that the sample missed every unit that differs.
        p_missed = (1 - np.clip(distance / self._scale, 0, 1)) ** self.system.units
        return np.where(self._is_noisy, self._tail(distance), p_missed)

    def half_width(self, level: float) -> Number:
        variance, dof = self._observed
        # With no noise, the sample could still have missed this share of units that differ.
        missed = self._scale * (1 - (level / 2) ** (1 / self.system.units))
        by_t = np.sqrt(variance) * special.stdtrit(dof, 1 - level / 2)
        return np.where(self._is_noisy, by_t, missed)

    def detectable(self, level: float, seeds: int | None = None) -> Number:
        """The true difference that is found with probability POWER, or 0 if there is no noise."""
        # More often than not a few seeds understate their spread, so take the median bound.
        scale = Component(1, Component.sum(self._seed_parts()).dof).bound(0.5).variance
        parts = self._seed_parts(seeds)
        variance = scale * Component.sum(parts).variance + self._unit_part.variance
        return np.sqrt(variance) * _noncentrality(self._noise(parts).dof, level) * self._is_noisy

    @property
    def _delta(self) -> Number:
        return self.system.mean - self.against.mean

    @property
    def _scale(self) -> Number:
        return 100 if self.system.metric.bounded else np.maximum(abs(self.against.mean), ROUNDING)

    @property
    def _is_noisy(self) -> Number:
        return self._observed.variance > 0

    def _tail(self, distance: Number) -> Number:
        """The chance that noise alone moves the difference up by this much."""
        variance, dof = self._observed
        return special.stdtr(dof, -distance / np.sqrt(np.maximum(variance, ROUNDING)))

    @functools.cached_property
    def _observed(self) -> Component:
        return self._noise(self._seed_parts())

    def _noise(self, seed_parts: list[Component]) -> Component:
        """The difference's whole variance, with conservative degrees of freedom.

        Seeds that agree by chance both lower the variance and raise the degrees of freedom. So the
        latter use the seeds' variance at its 75% upper bound, which keeps the test's level.
        """
        conservative = Component.sum([self._unit_part, *(part.bound(0.75) for part in seed_parts)])
        return Component(Component.sum([self._unit_part, *seed_parts]).variance, conservative.dof)

    def _seed_parts(self, seeds: int | None = None) -> list[Component]:
        if self.blocked:
            (variance, dof), runs = self.blocked, seeds or self.system.seeds
            return [Component(variance / runs, dof * (runs - 1) / (self.system.seeds - 1))]
        return [
            Component(side.seed_variance / runs, runs - 1)
            for side in (self.system, self.against)
            if (runs := seeds or side.seeds) > 1
        ]

    @functools.cached_property
    def _unit_part(self) -> Component:
        """The system x unit variance, less the residuals, which the seeds' variance includes."""
        influence = self.system.influence.mean(axis=-2) - self.against.influence.mean(axis=-2)
        sides = [self.system.minus(self.against)] if self.blocked else [self.system, self.against]
        residual = sum(side.residual_variance / side.seeds for side in sides)
        variance = np.maximum(0.0, (influence**2).sum(axis=-1) - residual)
        return Component(variance, self.system.dof)


@functools.partial(np.vectorize, otypes=[float])
def _noncentrality(dof: float, level: float) -> float:
    """How many standard errors from zero a true difference must be, for the t test's POWER."""
    critical = special.stdtrit(dof, 1 - level / 2)
    # P(Z + shift > critical * S) is past POWER once shift is 2 * critical + 2, for any dof.
    return optimize.brentq(
        lambda shift: 1 - special.nctdtr(dof, shift, critical) - POWER, 0, 2 * critical + 2
    )
