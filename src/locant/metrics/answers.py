"""Scores for outputs that have one right answer, overall and by the length of the input."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from locant.data.vocabulary_symbols import symbols_of
from locant.metrics.metric import Counts, Lines, Metric, References, percentage


def exact_matches(hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> list[bool]:
    """Whether each hypothesis has just the words of one of its references."""
    return [
        any(hypothesis.split() == reference.split() for reference in wanted)
        for hypothesis, *wanted in zip(hypotheses, *references, strict=True)
    ]


EXACT_MATCH = Metric(
    "exact_match",
    "exact match",
    counts=lambda hypotheses, references: np.array(
        [(matches, 1) for matches in exact_matches(hypotheses, references.texts)], float
    ),
    score=percentage,
    signature=lambda references: f"nrefs:{len(references.texts)}|case:mixed|tok:spaces",
)


def symbol_kind(vocabulary: str) -> str:
    """What scores and lengths count under this `data.vocabulary`. Subwords are no fixed unit."""
    return "character" if vocabulary == "character" else "word"


@functools.cache
def token_accuracy(kind: str) -> Metric:
    """The share of the first reference's words or characters that the output has in their place.

    An output that runs on has one more mistake, however far, so the length limit has no say.
    """

    def count(hypotheses: Lines, references: References) -> Counts:
        counts = []
        for texts in zip(hypotheses, references.texts[0], strict=True):
            ours, wanted = (symbols_of(text, kind) for text in texts)
            right = sum(one == other for one, other in zip(ours, wanted, strict=False))
            counts.append((right, len(wanted) + (len(ours) > len(wanted))))
        return np.array(counts, float)

    return Metric("token_accuracy", "token accuracy", count, percentage, lambda _: f"unit:{kind}")


def by_source_length(
    sources: Sequence[str], outputs: Sequence[str], references: Sequence[str], kind: str
) -> list[dict[str, Any]]:
    """Both scores at each length of the source, in words or characters."""
    lengths = np.array([len(symbols_of(source, kind)) for source in sources])
    wanted = References((tuple(references),), "")
    counts = {m: m.counts(tuple(outputs), wanted) for m in (EXACT_MATCH, token_accuracy(kind))}
    return [
        {"length": length, "examples": int((lengths == length).sum())}
        | {metric.name: metric.total(each[lengths == length]) for metric, each in counts.items()}
        for length in np.unique(lengths).tolist()
    ]
