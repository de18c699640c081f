"""ROUGE from Google's rouge-score: the mean over examples of the best F-measure, times 100."""

import functools
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
from jaxtyping import Float

from locant.metrics.metric import Lines, Metric, References, percentage

_KINDS = ["rougeL", "rouge1", "rouge2"]


@functools.cache
def _scorer() -> Any:
    from rouge_score import rouge_scorer, tokenizers  # slow, since it loads NLTK

    # Without a tokeniser of our own choice, the scorer logs that it took this one.
    tokeniser = tokenizers.DefaultTokenizer(use_stemmer=True)
    tokeniser._stemmer.stem = functools.cache(tokeniser._stemmer.stem)
    return rouge_scorer.RougeScorer(_KINDS, tokenizer=tokeniser)


@functools.lru_cache(maxsize=512)
def _f_measures(hypotheses: Lines, references: Lines) -> Float[np.ndarray, "examples kinds"]:
    """Each example's best F-measures. A line of `references` has summaries between tabs."""
    best = (
        _scorer().score_multi(summaries.split("\t"), hypothesis)
        for hypothesis, summaries in zip(hypotheses, references, strict=True)
    )
    return np.array([[scores[kind].fmeasure for kind in _KINDS] for scores in best], float)


def rouge_l_margin(
    ours: Sequence[str], theirs: Sequence[str], references: Sequence[str]
) -> dict[str, dict[str, float]]:
    """Our lead in ROUGE-L, with its paired 95% t interval over examples, if the lead varies."""
    from scipy import stats

    first, second = (_f_measures(tuple(x), tuple(references))[:, 0] for x in (ours, theirs))
    if not np.ptp(gaps := 100 * (first - second)):
        return {}
    low, high = stats.ttest_1samp(gaps, 0).confidence_interval()
    return {"margin": {"delta": float(gaps.mean()), "low": float(low), "high": float(high)}}


def _rouge(name: str, title: str, kind: str) -> Metric:
    def count(hypotheses: Lines, references: References) -> Float[np.ndarray, "examples 2"]:
        values = _f_measures(hypotheses, references.texts[0])[:, _KINDS.index(kind)]
        return np.stack([values, np.ones_like(values)], axis=-1)

    return Metric(
        name,
        title,
        count,
        percentage,
        lambda _: f"measure:f|stem:porter|refs:best|rouge-score:{version('rouge-score')}",
    )


ROUGE = [
    _rouge("rouge_l", "ROUGE-L", "rougeL"),
    _rouge("rouge1", "ROUGE-1", "rouge1"),
    _rouge("rouge2", "ROUGE-2", "rouge2"),
]
