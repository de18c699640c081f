"""BLEU and chrF from sacreBLEU with its defaults, and exact match. On request, a paper's BLEU."""

import re
from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

from locant.metrics.paper_bleu import paper_bleu

# 13a splits at spaces, and would find no words in these languages.
_TOKENISERS = {"zh": "zh", "ja": "char"}


def bleu(hypotheses: Sequence[str], references: Sequence[str], language: str) -> float:
    return bleu_metric_for(language, force=True).corpus_score(hypotheses, [references]).score


def bleu_metric_for(language: str, **options: Any) -> BLEU:
    code = re.split("[-_]", language.lower())[0]
    return BLEU(tokenize=_TOKENISERS.get(code, "13a"), **options)


def exact_matches(hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> list[bool]:
    """Whether each hypothesis has just the words of one of its references."""
    return [
        any(hypothesis.split() == reference.split() for reference in wanted)
        for hypothesis, *wanted in zip(hypotheses, *references, strict=True)
    ]


def score(
    hypotheses: Sequence[str],
    references: Sequence[Sequence[str]],
    language: str,
    paper_metric: str = "",
) -> dict[str, Any]:
    """Each of `references` is a whole translation of the test set into `language`."""
    if any(len(reference) != len(hypotheses) for reference in references):
        raise ValueError("hypotheses and references differ in number")
    bleu_metric, chrf_metric = bleu_metric_for(language), CHRF()
    scores = {
        "bleu": bleu_metric.corpus_score(hypotheses, references).score,
        "chrf": chrf_metric.corpus_score(hypotheses, references).score,
        "exact_match": 100 * sum(exact_matches(hypotheses, references)) / len(hypotheses),
        "signature": str(bleu_metric.get_signature()),
        "chrf_signature": str(chrf_metric.get_signature()),
    }
    if paper_metric:
        scorer = paper_bleu(paper_metric, language)
        scores[paper_metric] = scorer.corpus_score(hypotheses, references).score
    return scores
