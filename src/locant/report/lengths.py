"""A held-out split cut into bands by source length."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from locant.metrics.translation import METRICS
from locant.report.run import Run, length_unit, source_lengths, training_limits
from locant.report.study import Arm, Study
from locant.statistics.sample import Sample

_MOST_BANDS, _FEWEST_SENTENCES = 6, 50


class Band(NamedTuple):
    shortest: int
    longest: int
    members: Bool[np.ndarray, " sentences"]

    @property
    def label(self) -> str:
        return "-".join(map(str, dict.fromkeys([self.shortest, self.longest])))

    @property
    def sentences(self) -> int:
        return int(self.members.sum())


class ByLength(NamedTuple):
    split: str
    unit: str  # words or characters
    bands: list[Band]
    limits: list[int]  # the longest source in training; several if the arms differ
    samples: dict[str, list[Sample]]  # for each arm, and each band
    ratios: dict[str, Float[np.ndarray, "seeds bands"]]  # output length / reference length

    @classmethod
    def of(cls, study: Study, split: str, fine: bool = True) -> Self:
        """Scores bands that end at the training limit and, if enough lies beyond, at twice it.

        `fine` cuts them further. The user's own bands replace either.
        """
        arms = study.beside_lead(split)
        runs = [run for arm in arms for run in arm.runs]
        lengths = source_lengths(runs[0].text(split, "source"), runs)
        limits = sorted(set(training_limits(runs)) - {0})
        twice = 2 * max(limits, default=0)
        bands = cut(lengths, limits + [twice] * bool((lengths > twice).sum() >= _FEWEST_SENTENCES))
        if study.choices.bands:
            bands = cut(lengths, study.choices.bands)
        elif fine:
            parts = max(1, _MOST_BANDS // len(bands))
            edges = [edge for band in bands for edge in _even_edges(lengths[band.members], parts)]
            bands = cut(lengths, edges)
        samples = {
            arm.label: [arm.sample(split, study.metric, band.members) for band in bands]
            for arm in arms
        }
        ratios = {arm.label: _length_ratios(arm, split, bands) for arm in arms}
        return cls(split, length_unit(runs), bands, limits, samples, ratios)


def cut(lengths: Int[np.ndarray, " sentences"], edges: Iterable[int]) -> list[Band]:
    """The bands that end at these lengths, less the empty ones."""
    bounds = sorted({-1, *edges, int(lengths.max())})
    members = ((low < lengths) & (lengths <= high) for low, high in pairwise(bounds))
    return [Band(int(lengths[m].min()), int(lengths[m].max()), m) for m in members if m.any()]


def _even_edges(lengths: Int[np.ndarray, " sentences"], most: int) -> list[int]:
    """The ends of even bands, from the lengths alone, so that no score has a say in them."""
    parts = max(1, min(most, len(lengths) // _FEWEST_SENTENCES))
    return np.quantile(lengths, np.arange(1, parts + 1) / parts, method="lower").tolist()


def _length_ratios(arm: Arm, split: str, bands: list[Band]) -> Float[np.ndarray, "seeds bands"]:
    def sides(run: Run) -> Float[np.ndarray, "sentences 2"]:
        if run.task.translates:  # BLEU's first two counts are the lengths, in its own tokens
            return run.counts(split, METRICS["bleu"])[:, :2]
        texts = (run.text(split, side) for side in ("hypothesis", "reference"))
        return np.stack([source_lengths(lines, [run]) for lines in texts], axis=1)

    lengths = np.stack(list(map(sides, arm.runs)))
    totals = np.stack([lengths[:, band.members].sum(axis=1) for band in bands], axis=1)
    return totals[..., 0] / np.maximum(totals[..., 1], 1)
