"""Each metric as a function of counts that add up over sentences.

The score of any subset, such as a band of lengths or all sentences but one, then costs only a sum.
sacreBLEU does the counting. Its last formula is repeated here to work on whole arrays.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from sacrebleu.metrics import BLEU, CHRF

from locant.config.schema import PAPER_METRICS
from locant.errors import unknown
from locant.metrics.paper_bleu import paper_bleu
from locant.metrics.translation import bleu_metric_for, exact_matches

Lines = tuple[str, ...]
Counts = Float[np.ndarray, "*sets counts"]
Scores = Float[np.ndarray, "*sets"]


class References(NamedTuple):
    texts: tuple[Lines, ...]  # each a whole translation
    language: str


class Metric(NamedTuple):
    name: str
    title: str
    counts: Callable[[Lines, References], Float[np.ndarray, "sentences counts"]]
    score: Callable[[Counts], Scores]
    signature: Callable[[References], str] = lambda _: ""
    lower_is_better: bool = False
    bounded: bool = True  # by 100

    @property
    def digits(self) -> str:
        return ".1f" if self.bounded else ".2f"


def metric_named(name: str) -> Metric:
    if name not in METRICS:
        raise unknown("metric", name, METRICS)
    return METRICS[name]


def _bleu(counts: Counts, smooth: bool = True) -> Scores:
    """Brevity penalty x the geometric mean of the n-gram precisions, with `exp` smoothing."""
    output, reference = counts[..., 0], counts[..., 1]
    correct, total = counts[..., 2:6], counts[..., 6:]
    smoothed = np.where(correct > 0, correct, 0.5 ** np.cumsum(correct == 0, axis=-1))
    log_precision = np.log(smoothed / np.maximum(total, 1)).mean(axis=-1)
    log_brevity = np.minimum(0, 1 - reference / np.maximum(output, 1))
    defined = (correct.any(axis=-1) if smooth else correct.all(axis=-1)) & total.all(axis=-1)
    return np.where(defined, 100 * np.exp(log_precision + log_brevity), 0)


def _chrf(counts: Counts) -> Scores:
    """The F2 score of the mean precision and recall, over the orders that both sides have."""
    output, reference, matched = counts[..., 0::3], counts[..., 1::3], counts[..., 2::3]
    orders = np.maximum(((output > 0) & (reference > 0)).sum(axis=-1), 1)
    precision = (matched / np.maximum(output, 1)).sum(axis=-1) / orders
    recall = (matched / np.maximum(reference, 1)).sum(axis=-1) / orders
    return 100 * 5 * precision * recall / np.maximum(4 * precision + recall, 1e-300)


@functools.lru_cache(maxsize=4)
def _bleu_scorer(references: References) -> BLEU:
    scorer = bleu_metric_for(references.language, force=True, references=references.texts)
    if scorer.tokenizer_signature == "13a":
        # No rule of 13a looks across a space, and words repeat far more often than lines do.
        split_word = functools.cache(scorer.tokenizer)
        scorer.tokenizer = lambda line: " ".join(map(split_word, line.split(" ")))
    return scorer


@functools.lru_cache(maxsize=4)
def _chrf_scorer(references: References) -> CHRF:
    return CHRF(references=references.texts)


@functools.lru_cache(maxsize=4)
def _paper_scorer(name: str, references: References) -> BLEU:
    scorer = paper_bleu(name, references.language)
    # Only now: a scorer that is given its references at once would split them by its first rule.
    scorer._ref_cache = scorer._cache_references(references.texts)
    return scorer


def _from_sacrebleu(
    name: str,
    title: str,
    scorer: Callable[[References], BLEU | CHRF],
    score: Callable[[Counts], Scores],
) -> Metric:
    @functools.lru_cache(maxsize=512)
    def count(hypotheses: Lines, references: References) -> Float[np.ndarray, "sentences counts"]:
        # sacreBLEU's own significance tests use this method, and no public one gives the counts.
        return np.array(scorer(references)._extract_corpus_statistics(hypotheses, None), float)

    return Metric(
        name, title, count, score, lambda references: str(scorer(references).get_signature())
    )


_EXACT_MATCH = Metric(
    "exact_match",
    "exact match",
    counts=lambda hypotheses, references: np.array(
        [(matches, 1) for matches in exact_matches(hypotheses, references.texts)], float
    ),
    score=lambda counts: 100 * counts[..., 0] / counts[..., 1],
    signature=lambda references: f"nrefs:{len(references.texts)}|case:mixed|tok:spaces",
)
METRICS = {
    "bleu": _from_sacrebleu("bleu", "BLEU", _bleu_scorer, _bleu),
    "chrf": _from_sacrebleu("chrf", "chrF", _chrf_scorer, _chrf),
    "exact_match": _EXACT_MATCH,
} | {
    name: _from_sacrebleu(
        name, title, functools.partial(_paper_scorer, name), functools.partial(_bleu, smooth=False)
    )
    for name, title in PAPER_METRICS.items()
}
