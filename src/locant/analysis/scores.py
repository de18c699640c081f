"""BLEU and chrF, from sacreBLEU with its defaults, on text that nothing has touched."""

import re
from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

# 13a splits at spaces, and would find no words in these languages.
_TOKENISERS = {"zh": "zh", "ja": "char"}


def bleu(hypotheses: Sequence[str], references: Sequence[str], language: str) -> float:
    return _bleu_metric(language, force=True).corpus_score(hypotheses, [references]).score


def _bleu_metric(language: str, force: bool = False) -> BLEU:
    code = re.split("[-_]", language.lower())[0]
    return BLEU(tokenize=_TOKENISERS.get(code, "13a"), force=force)


def score(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]], language: str
) -> dict[str, Any]:
    """Each of `references` is a whole translation of the test set into `language`."""
    if any(len(reference) != len(hypotheses) for reference in references):
        raise ValueError("hypotheses and references differ in number")
    bleu_metric, chrf_metric = _bleu_metric(language), CHRF()
    return {
        "bleu": bleu_metric.corpus_score(hypotheses, references).score,
        "chrf": chrf_metric.corpus_score(hypotheses, references).score,
        "signature": str(bleu_metric.get_signature()),
        "chrf_signature": str(chrf_metric.get_signature()),
    }
