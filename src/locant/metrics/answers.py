"""Scores for outputs that have one right answer: a text, a label or a number. All are times 100."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from locant.data.formats.records import accepted_answers
from locant.data.formats.text import composed
from locant.data.vocabulary import symbols_of
from locant.errors import InputError
from locant.metrics.metric import Counts, Lines, Metric, References, Scores, percentage

Values = Float[np.ndarray, " examples"]


def _exact_matches(hypotheses: Lines, references: References) -> Counts:
    """Whether each hypothesis has the same words as one of its references."""
    examples = zip(hypotheses, *references.texts, strict=True)
    words = ([composed(text).split() for text in example] for example in examples)
    return np.array([(predicted in wanted, 1) for predicted, *wanted in words], float)


EXACT_MATCH = Metric(
    "exact_match",
    "exact match",
    counts=_exact_matches,
    score=percentage,
    signature=lambda references: f"nrefs:{len(references.texts)}|case:mixed|tok:spaces",
)


@functools.cache
def verbatim_match(kind: str) -> Metric:
    """Exact match in which line breaks count, and with the kind "character" spaces too."""

    def count(hypotheses: Lines, references: References) -> Counts:
        counts = []
        for output, target in zip(hypotheses, references.texts[0], strict=True):
            accepted = [symbols_of(answer, kind) for answer in accepted_answers(target)]
            counts.append((symbols_of(output, kind) in accepted, 1))
        return np.array(counts, float)

    return EXACT_MATCH._replace(counts=count, signature=lambda _: f"case:mixed|verbatim:{kind}")


def symbol_kind(vocabulary: str) -> str:
    """What scores and lengths count. Subwords would make them depend on the vocabulary."""
    return "character" if vocabulary == "character" else "word"


@functools.cache
def token_accuracy(kind: str) -> Metric:
    """The share of the reference's words or characters that the output has in the same place.

    An output that is too long has one more mistake, so the length limit does not affect the score.
    Of several accepted answers, the closest counts.
    """

    def against(output: str, answer: str) -> tuple[int, int]:
        predicted, wanted = symbols_of(output, kind), symbols_of(answer, kind)
        right = sum(one == other for one, other in zip(predicted, wanted, strict=False))
        return right, len(wanted) + (len(predicted) > len(wanted))

    def count(hypotheses: Lines, references: References) -> Counts:
        counts = []
        for output, target in zip(hypotheses, references.texts[0], strict=True):
            candidates = [against(output, answer) for answer in accepted_answers(target)]
            counts.append(max(candidates, key=lambda each: each[0] / max(each[1], 1)))
        return np.array(counts, float)

    return Metric("token_accuracy", "token accuracy", count, percentage, lambda _: f"unit:{kind}")


def by_source_length(
    metrics: Sequence[Metric],
    sources: Sequence[str],
    outputs: Sequence[str],
    references: Sequence[str],
    kind: str,
) -> list[dict[str, Any]]:
    """Each metric's score at each length of the source, in words or characters."""
    lengths = np.array([len(symbols_of(source, kind)) for source in sources])
    wanted = References((tuple(references),), "")
    counts = {m: m.counts(tuple(outputs), wanted) for m in metrics}
    return [
        {"length": length, "examples": int((lengths == length).sum())}
        | {metric.name: metric.total(each[lengths == length]) for metric, each in counts.items()}
        for length in np.unique(lengths).tolist()
    ]


def _correct(hypotheses: Lines, references: References) -> Counts:
    pairs = zip(hypotheses, references.texts[0], strict=True)
    return np.array([(predicted == wanted, 1) for predicted, wanted in pairs], float)


def _confusion(hypotheses: Lines, references: References) -> Counts:
    """True negatives, false negatives, false positives and true positives."""
    if others := {*hypotheses, *references.texts[0]} - {"0", "1"}:
        raise InputError(f"F1 and Matthews correlation need labels 0 and 1, not {min(others)!r}.")
    pairs = zip(hypotheses, references.texts[0], strict=True)
    return np.eye(4)[[2 * int(predicted) + int(wanted) for predicted, wanted in pairs]]


def _f1(counts: Counts) -> Scores:
    _, fn, fp, tp = np.moveaxis(counts, -1, 0)
    return 100 * 2 * tp / np.maximum(2 * tp + fn + fp, 1)


def _matthews(counts: Counts) -> Scores:
    tn, fn, fp, tp = np.moveaxis(counts, -1, 0)
    margins = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
    return 100 * (tp * tn - fp * fn) / np.sqrt(np.maximum(margins, 1))


def _ranks(values: Values) -> Values:
    """Ranks, with ties at their mean. Importing scipy.stats for this would take half a second."""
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


ACCURACY = Metric("accuracy", "accuracy", _correct, percentage)
F1 = Metric("f1", "F1", _confusion, _f1, lambda _: "positive:1")
MATTHEWS = Metric("matthews", "Matthews correlation", _confusion, _matthews)
PEARSON = Metric("pearson", "Pearson correlation", _moments(np.asarray), _correlation)
SPEARMAN = Metric(
    "spearman", "Spearman correlation", _moments(_ranks), _correlation, lambda _: "ties:mean"
)
