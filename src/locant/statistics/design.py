"""Blocks a difference by seed, and pools its variance with that of the study's other systems."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from locant.statistics.difference import Blocks, Difference
from locant.statistics.sample import Sample
from locant.statistics.solving import failure_bound
from locant.statistics.t_test import Component

Pair = tuple[str, str]  # a system, and the one that it is compared against

# A system with this many times a pair's variance stays out of its pool. With 3 seeds and equal
# variances, that happens to under one in a hundred.
_MOST_VARIANCE_RATIO = 20


@dataclass(frozen=True)
class Design:
    """Systems that were scored on one test set."""

    samples: Mapping[str, Sample]
    seeds: Mapping[str, Sequence[int]] = field(default_factory=dict)  # of the runs, if known
    weights: Mapping[str, str] = field(default_factory=dict)  # equal for systems that share runs

    def difference(self, pair: Pair) -> Difference:
        system, against = (self.samples[name] for name in pair)
        first, second = (list(self.seeds.get(name, ())) for name in pair)
        blocks = self._blocks(pair) if first == second and len(first) > 1 else None
        return Difference(system, against, blocks, failure_bound(self.samples.values()))

    def _blocks(self, pair: Pair) -> Blocks:
        """Fits score = system + seed + error, to the pair and the systems that it pools with."""
        samples = [self.samples[name] for name in (*pair, *self._pooled_with(pair))]
        scores = np.stack([sample.scores for sample in samples])  # systems, *trials, seeds
        variances = np.stack([sample.seed_variance for sample in samples])
        kept = variances <= _MOST_VARIANCE_RATIO * variances[:2].mean(axis=0)
        systems, dof = kept.sum(axis=0), scores.shape[-1] - 1
        errors = (scores - scores.mean(axis=0, where=kept[..., None])).var(axis=-1, ddof=1)
        errors *= kept * systems / (systems - 1)

        paired = samples[0].minus(samples[1])
        # The fit spreads part of each system's error over the others. That must not add degrees of
        # freedom, nor take the pair's variance below that of its seed-by-seed differences.
        separate = np.maximum(0, errors[:2] - errors[1::-1] / (systems - 1) ** 2)
        pair_dof = Component.sum([Component(each, dof) for each in separate]).dof
        of_pair = np.maximum(errors[:2].sum(axis=0), paired.seed_variance)
        pooled = np.maximum(2 * errors.sum(axis=0) / systems, paired.residual_variance)
        return Blocks(
            Component(of_pair, np.where(systems > 2, np.maximum(pair_dof, dof), dof)),
            Component(pooled, dof * (systems - 1)),
        )

    def _pooled_with(self, pair: Pair) -> list[str]:
        """The other systems that have the pair's seeds, with one for each set of weights.

        Two scorings of the same weights differ far less than two trainings, so they are not pooled.
        """
        trainings = {self.weights.get(name, name): name for name in pair}
        if len(trainings) == 1:
            return []
        for name, seeds in self.seeds.items():
            if list(seeds) == list(self.seeds[pair[0]]):
                trainings.setdefault(self.weights.get(name, name), name)
        return list(trainings.values())[2:]
