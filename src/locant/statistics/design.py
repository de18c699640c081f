"""What a study's design gives a difference: seeds as blocks, and the other systems' spread."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from locant.statistics.difference import Blocks, Difference
from locant.statistics.sample import Sample
from locant.statistics.solving import failure_bound
from locant.statistics.t_test import Component

Pair = tuple[str, str]  # a system, and the one that it is compared against

# A system with this many times a pair's variance stays out of its pool. With 3 seeds and equal
# spreads, that happens to under one in a hundred.
_FAR_WIDER = 20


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
        samples = [self.samples[name] for name in (*pair, *self._others(pair))]
        scores = np.stack([sample.scores for sample in samples])  # systems, *trials, seeds
        spreads = np.stack([sample.seed_variance for sample in samples])
        kept = spreads <= _FAR_WIDER * spreads[:2].mean(axis=0)
        systems, freedom = kept.sum(axis=0), scores.shape[-1] - 1
        errors = (scores - scores.mean(axis=0, where=kept[..., None])).var(axis=-1, ddof=1)
        errors *= kept * systems / (systems - 1)

        paired = samples[0].minus(samples[1])
        # The fit hands part of a system's error to each of the others. That adds no freedom, and
        # may not take the pair's variance below that of its plain differences.
        unmixed = np.maximum(0, errors[:2] - errors[1::-1] / (systems - 1) ** 2)
        own_freedom = Component.sum([Component(each, freedom) for each in unmixed]).freedom
        own = np.maximum(errors[:2].sum(axis=0), paired.seed_variance)
        pooled = np.maximum(2 * errors.sum(axis=0) / systems, paired.residual_variance)
        return Blocks(
            Component(own, np.where(systems > 2, np.maximum(own_freedom, freedom), freedom)),
            Component(pooled, freedom * (systems - 1)),
        )

    def _others(self, pair: Pair) -> list[str]:
        """A system of each further training with the pair's seeds.

        Two scorings of the same runs differ by far less than two trainings, so they pool with none.
        """
        trainings = {self.weights.get(name, name): name for name in pair}
        if len(trainings) == 1:
            return []
        for name, seeds in self.seeds.items():
            if list(seeds) == list(self.seeds[pair[0]]):
                trainings.setdefault(self.weights.get(name, name), name)
        return list(trainings.values())[2:]
