"""BLEU and chrF, from sacreBLEU with its defaults, on text that nothing has touched."""

from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF


def bleu(hypotheses: Sequence[str], references: Sequence[str]) -> float:
    return BLEU(force=True).corpus_score(hypotheses, [references]).score


def score(hypotheses: Sequence[str], *references: Sequence[str]) -> dict[str, Any]:
    """Each of `references` is a whole translation of the test set."""
    if any(len(reference) != len(hypotheses) for reference in references):
        raise ValueError("hypotheses and references differ in number")
    bleu_metric, chrf_metric = BLEU(), CHRF()
    return {
        "bleu": bleu_metric.corpus_score(hypotheses, references).score,
        "chrf": chrf_metric.corpus_score(hypotheses, references).score,
        "signature": str(bleu_metric.get_signature()),
        "chrf_signature": str(chrf_metric.get_signature()),
    }
