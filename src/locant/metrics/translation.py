"""BLEU and chrF from sacreBLEU with its defaults, and exact match. On request, a paper's BLEU.

For METRICS, sacreBLEU does the counting. Its last formula is repeated here to work on whole arrays.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from sacrebleu.metrics import BLEU, CHRF

from locant.config.schema import PAPER_METRICS
from locant.metrics.answers import EXACT_MATCH, exact_matches
from locant.metrics.metric import Counts, Lines, Metric, References, Scores
from locant.metrics.paper_bleu import paper_bleu
from locant.metrics.tokenisers import bleu_scorer

_LINES_AT_ONCE = 500


def bleu(
    hypotheses: Sequence[str], references: Sequence[str], language: str, tokeniser: str = ""
) -> float:
    return _corpus_score(bleu_scorer(language, tokeniser), hypotheses, [references])


def score(
    hypotheses: Sequence[str],
    references: Sequence[Sequence[str]],
    language: str,
    paper_metric: str = "",
    tokeniser: str = "",
) -> dict[str, Any]:
    """Each of `references` is a whole translation of the test set into `language`."""
    if any(len(reference) != len(hypotheses) for reference in references):
        raise ValueError("hypotheses and references differ in number")
    bleu_metric, chrf_metric = bleu_scorer(language, tokeniser), CHRF()
    scores = {
        "bleu": _corpus_score(bleu_metric, hypotheses, references),
        "chrf": _corpus_score(chrf_metric, hypotheses, references),
        "exact_match": 100 * sum(exact_matches(hypotheses, references)) / len(hypotheses),
        "signature": str(bleu_metric.get_signature()),
        "chrf_signature": str(chrf_metric.get_signature()),
    }
    if paper_metric:
        scorer = paper_bleu(paper_metric, language)
        scores[paper_metric] = _corpus_score(scorer, hypotheses, references)
    return scores


def _corpus_score(
    scorer: BLEU | CHRF, hypotheses: Sequence[str], references: Sequence[Sequence[str]]
) -> float:
    """What `scorer.corpus_score` gives, without holding every reference's n-grams at once."""
    totals = []
    for start in range(0, len(hypotheses), _LINES_AT_ONCE):
        ours, *wanted = (text[start : start + _LINES_AT_ONCE] for text in (hypotheses, *references))
        totals.append(np.sum(scorer._extract_corpus_statistics(ours, wanted), axis=0).tolist())
    return scorer._aggregate_and_compute(totals).score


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
def _cached_bleu_scorer(references: References) -> BLEU:
    scorer = bleu_scorer(references.language, references.tokeniser, references=references.texts)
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


METRICS = {
    "bleu": _from_sacrebleu("bleu", "BLEU", _cached_bleu_scorer, _bleu),
    "chrf": _from_sacrebleu("chrf", "chrF", _chrf_scorer, _chrf),
    "exact_match": EXACT_MATCH,
} | {
    name: _from_sacrebleu(
        name, title, functools.partial(_paper_scorer, name), functools.partial(_bleu, smooth=False)
    )
    for name, title in PAPER_METRICS.items()
}
