"""Scores for outputs that have one right answer, overall and by the length of the input."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from locant.data.formats.records import accepted_answers
from locant.data.formats.text import composed
from locant.data.vocabulary import symbols_of
from locant.metrics.metric import Counts, Lines, Metric, References, percentage


def exact_matches(hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> list[bool]:
    """Whether each hypothesis has the same words as one of its references."""
    return [
        composed(hypothesis).split() in (composed(reference).split() for reference in wanted)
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
    """What scores and lengths count under this `data.vocabulary`. Subwords are no fixed unit."""
    return "character" if vocabulary == "character" else "word"


@functools.cache
def token_accuracy(kind: str) -> Metric:
    """The share of the reference's words or characters that the output has in the same place.

    An output that is too long has one more mistake, so the length limit does not affect the score.
    Of several accepted answers, the closest counts.
    """

    def against(output: str, answer: str) -> tuple[int, int]:
        ours, wanted = symbols_of(output, kind), symbols_of(answer, kind)
        right = sum(one == other for one, other in zip(ours, wanted, strict=False))
        return right, len(wanted) + (len(ours) > len(wanted))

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
