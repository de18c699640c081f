"""Scores of predicted labels and numbers, times 100, as counts that add up over examples."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from locant.errors import InputError
from locant.metrics.metric import Counts, Lines, Metric, References, Scores, percentage

Values = Float[np.ndarray, " examples"]


def _right(hypotheses: Lines, references: References) -> Counts:
    pairs = zip(hypotheses, references.texts[0], strict=True)
    return np.array([(ours == wanted, 1) for ours, wanted in pairs], float)


def _confusion(hypotheses: Lines, references: References) -> Counts:
    """True negatives, false negatives, false positives and true positives."""
    if others := {*hypotheses, *references.texts[0]} - {"0", "1"}:
        raise InputError(f"F1 and Matthews correlation need labels 0 and 1, not {min(others)!r}.")
    pairs = zip(hypotheses, references.texts[0], strict=True)
    return np.eye(4)[[2 * int(ours) + int(wanted) for ours, wanted in pairs]]


def _f1(counts: Counts) -> Scores:
    _, missed, false, found = np.moveaxis(counts, -1, 0)
    return 100 * 2 * found / np.maximum(2 * found + missed + false, 1)


def _matthews(counts: Counts) -> Scores:
    rejected, missed, false, found = np.moveaxis(counts, -1, 0)
    margins = (found + false) * (found + missed) * (rejected + false) * (rejected + missed)
    return 100 * (found * rejected - false * missed) / np.sqrt(np.maximum(margins, 1))


def _ranks(values: Values) -> Values:
    """Ranks, with ties at their mean. scipy.stats would add half a second of import."""
    _, which, ties = np.unique(values, return_inverse=True, return_counts=True)
    return np.where(np.isnan(values), np.nan, (ties.cumsum() - (ties - 1) / 2)[which])


def _moments(transform: Callable[[Values], Values]) -> Callable[[Lines, References], Counts]:
    def count(hypotheses: Lines, references: References) -> Counts:
        x, y = (transform(np.array(side, float)) for side in (hypotheses, references.texts[0]))
        # Centred on the median, a constant is exactly zero, and large values lose no digits.
        x, y = x - np.median(x), y - np.median(y)
        return np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], axis=-1)

    return count


def _correlation(counts: Counts) -> Scores:
    """Pearson's r, or zero if either side is constant."""
    n, x, y, xx, yy, xy = np.moveaxis(counts, -1, 0)
    spread = np.maximum(n * xx - x * x, 0) * np.maximum(n * yy - y * y, 0)
    return 100 * (n * xy - x * y) / np.sqrt(np.where(spread > 0, spread, np.inf))


ACCURACY = Metric("accuracy", "accuracy", _right, percentage)
F1 = Metric("f1", "F1", _confusion, _f1, lambda _: "positive:1")
MATTHEWS = Metric("matthews", "Matthews correlation", _confusion, _matthews)
PEARSON = Metric("pearson", "Pearson correlation", _moments(np.asarray), _correlation)
SPEARMAN = Metric(
    "spearman", "Spearman correlation", _moments(_ranks), _correlation, lambda _: "ties:mean"
)
