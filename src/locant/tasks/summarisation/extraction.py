"""The extractive stage of Liu et al. (2018): which passages a summariser gets to read first."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

_SENTENCE_END = re.compile(r"[.!?][\"')\]\u2019\u201d]*\s+|[\u3002\uff01\uff1f]\s*")
_ABBREVIATION = re.compile(
    r"(?<![\w'\u2019-])(?:[^\W\d]|mrs?|ms|dr|prof|st|vs|cf|al|fig|eq|sec)$", re.IGNORECASE
)


def by_tfidf(title: str, passages: Sequence[str]) -> list[str]:
    """The passages, best first, and in the given order where they tie."""
    scores = tfidf_scores(title, passages)
    return [passages[i] for i in sorted(range(len(passages)), key=lambda i: -scores[i])]


def tfidf_scores(title: str, passages: Sequence[str]) -> list[float]:
    """The sum over the title's different words of N_w log(N_d / N_dw).

    With no title, the query is all of the input, each word as often as it occurs. That would
    favour long passages, so the score is then per word.
    """
    counts = [Counter(_words(passage)) for passage in passages]
    holding = Counter(word for count in counts for word in count)
    titled = Counter(set(_words(title)))
    query = titled or Counter(word for count in counts for word in count.elements())
    weights = {w: n * math.log(len(passages) / holding[w]) for w, n in query.items() if holding[w]}
    return [
        # fsum does not depend on the order of the words, so equal scores stay equal.
        math.fsum(n * weights.get(word, 0) for word, n in count.items())
        / (1 if titled else max(1, count.total()))
        for count in counts
    ]


def split_passages(document: str) -> list[str]:
    """Splits at line breaks, or if it has none at the ends of sentences."""
    lines = [line.strip() for line in re.split(r"[\r\n]", document) if line.strip()]
    return split_sentences(lines[0]) if len(lines) == 1 else lines


def split_sentences(text: str) -> list[str]:
    """Splits by rule: not after an initial or a common abbreviation, nor before a small letter."""
    sentences, start, cased = [], 0, text != text.lower()
    for end in _SENTENCE_END.finditer(text):
        at = end.start()
        abbreviated = text[at] == "." and _ABBREVIATION.search(text, max(0, at - 4), at)
        if not (abbreviated or (cased and text[end.end() : end.end() + 1].islower())):
            sentences.append(text[start : end.end()].strip())
            start = end.end()
    return [sentence for sentence in (*sentences, text[start:].strip()) if sentence]


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", unicodedata.normalize("NFC", text).casefold())
