"""ROUGE from Google's rouge-score: the mean over examples of the best F-measure, times 100.

That package's tokeniser keeps only a to z and digits. It is used for English, so that scores agree
with papers. References in any other alphabet get a tokeniser that keeps every letter.
"""

import functools
import unicodedata
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
from jaxtyping import Float

from locant.data.languages import UNSPACED_CHARACTER
from locant.metrics.metric import Lines, Metric, References, percentage
from locant.metrics.plain_text import normalised

_KINDS = ["rougeL", "rouge1", "rouge2"]
# English has a few other letters, in names and formulas: at most these shares of a set and a line.
_OTHER_LETTERS_IN_SET, _OTHER_LETTERS_IN_LINE = 0.005, 0.5


class _UnicodeTokeniser:
    """Gives words in any script, and single characters in the scripts that have no spaces."""

    def __init__(self, english: Any) -> None:
        self.english = english

    def tokenize(self, text: str) -> list[str]:
        kept = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text.lower())
        words = UNSPACED_CHARACTER.sub(r" \g<0> ", kept).split()
        return [self.english.tokenize(word)[0] if word.isascii() else word for word in words]


@functools.cache
def _scorer(english: bool) -> Any:
    from rouge_score import rouge_scorer, tokenizers  # slow, since it loads NLTK

    tokeniser = tokenizers.DefaultTokenizer(use_stemmer=True)
    tokeniser._stemmer.stem = functools.cache(tokeniser._stemmer.stem)
    chosen = tokeniser if english else _UnicodeTokeniser(tokeniser)
    return rouge_scorer.RougeScorer(_KINDS, tokenizer=chosen)


def _summaries(references: References) -> list[Lines]:
    """Each example's reference summaries, which its line holds with tabs between them."""
    lines = references.texts[0] if references.texts else ()
    return [normalised(line.split("\t"), references.remove_bpe) for line in lines]


@functools.lru_cache(maxsize=4)
def _is_english(references: References) -> bool:
    """Whether rouge-score's tokeniser keeps nearly all letters of the references."""
    lines = ["".join(filter(str.isalpha, "".join(each))) for each in _summaries(references)]
    return _other_letters("".join(lines)) <= _OTHER_LETTERS_IN_SET and all(
        _other_letters(line) <= _OTHER_LETTERS_IN_LINE for line in lines
    )


def _other_letters(letters: str) -> float:
    return sum(not letter.isascii() for letter in letters) / max(len(letters), 1)


@functools.lru_cache(maxsize=512)
def _f_measures(hypotheses: Lines, references: References) -> Float[np.ndarray, "examples kinds"]:
    """Each example's best F-measure of each kind, over its references."""
    scorer = _scorer(_is_english(references))
    outputs = normalised(hypotheses, references.remove_bpe)
    best = (scorer.score_multi(*pair) for pair in zip(_summaries(references), outputs, strict=True))
    return np.array([[scores[kind].fmeasure for kind in _KINDS] for scores in best], float)


def rouge_l_margin(
    system: Sequence[str], baseline: Sequence[str], references: References
) -> dict[str, dict[str, float]]:
    """The mean difference in ROUGE-L, with its paired 95% t interval. Empty if it is constant."""
    from scipy import stats

    first, second = (_f_measures(tuple(lines), references)[:, 0] for lines in (system, baseline))
    if not np.ptp(gaps := 100 * (first - second)):
        return {}
    low, high = stats.ttest_1samp(gaps, 0).confidence_interval()
    return {"margin": {"delta": float(gaps.mean()), "low": float(low), "high": float(high)}}


def _signature(references: References) -> str:
    signature = f"measure:f|stem:porter|refs:best|rouge-score:{version('rouge-score')}"
    return signature if _is_english(references) else f"{signature}|words:unicode"


def _rouge(name: str, title: str, kind: str) -> Metric:
    def count(hypotheses: Lines, references: References) -> Float[np.ndarray, "examples 2"]:
        values = _f_measures(hypotheses, references)[:, _KINDS.index(kind)]
        return np.stack([values, np.ones_like(values)], axis=-1)

    return Metric(name, title, count, percentage, _signature, redefined=True)


ROUGE = [
    _rouge("rouge_l", "ROUGE-L", "rougeL"),
    _rouge("rouge1", "ROUGE-1", "rouge1"),
    _rouge("rouge2", "ROUGE-2", "rouge2"),
]
