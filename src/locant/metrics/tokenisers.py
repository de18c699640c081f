"""Which of sacreBLEU's tokenisers finds a language's words, and the text that would defeat it."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU

from locant.data.languages import lacks_spaces, language_code
from locant.errors import InputError
from locant.system.terminal import warn

# The default, 13a, splits at spaces, and would find no words in these languages.
_WITHOUT_SPACES = {"zh": "zh"} | dict.fromkeys(("ja", "th", "lo", "km", "my", "bo"), "char")
_MECAB = {"ja": "ja-mecab", "ko": "ko-mecab"}

_JOIN = "which BLEU takes for words. Join the pieces first"
_NOT_PLAIN = {
    r"\S@@(?: |$)": f"have BPE's marks (@@), {_JOIN}",
    r"(?:^| )\u2581\w": f"have SentencePiece's marks (\u2581), {_JOIN}",
    r"\w ##\w": f"have WordPiece's marks (##), {_JOIN}",
    r"\t": "have tabs, and each is scored as one sentence. Give each reference a file of its own",
    r"^<seg\b": "have the tag <seg>, which is scored as text. Give the file the ending .sgm",
    r" \.$": "end in ' .' and so look tokenised. sacreBLEU's figures are for plain text",
}
_NOTABLE_SHARE = 0.1


def bleu_scorer(language: str, tokeniser: str = "", **options: Any) -> BLEU:
    """sacreBLEU's BLEU with that tokeniser, or with the language's if none is named."""
    return BLEU(tokenize=_chosen(language, tokeniser), force=True, **options)


def tokeniser_in(signature: str) -> str:
    """The tokeniser that a BLEU signature names, less MeCab's version. Empty if it names none."""
    found = re.search(r"\btok:(\w+(?:-mecab)?)", signature)
    return found[1] if found else ""


def warn_unless_plain(name: str, lines: Sequence[str]) -> None:
    """Warns of lines that are not plain sentences. Messages call them `name`."""
    for pattern, complaint in _NOT_PLAIN.items():
        found = sum(map(bool, map(re.compile(pattern).search, lines)))
        if found > _NOTABLE_SHARE * len(lines):
            warn(f"{name}: {found:,} of {len(lines):,} lines {complaint}.")


def check_tokeniser(references: Sequence[str], language: str, tokeniser: str) -> None:
    """Refuses a tokeniser that is not installed, and warns of a default that does not suit."""
    name, code = _chosen(language, tokeniser), language_code(language)
    if tokeniser:
        return
    if code in _MECAB and name != _MECAB[code]:
        warn(
            f"BLEU uses the tokeniser {name}, where sacreBLEU would use {_MECAB[code]}. "
            f"For its figures: pip install 'sacrebleu[{code}]'"
        )
    elif name == "13a" and sum(map(lacks_spaces, references)) > _NOTABLE_SHARE * len(references):
        warn(
            "the references have no spaces between their words, so BLEU with the tokeniser 13a "
            "means nothing. Give their language (--target-lang, data.target_lang) or a tokeniser "
            "such as zh or char (--bleu-tokeniser, decode.bleu_tokeniser)."
        )


def _chosen(language: str, tokeniser: str) -> str:
    if tokeniser in _MECAB.values() and not _is_installed(tokeniser):
        raise InputError(f"{tokeniser} needs MeCab: pip install 'sacrebleu[{tokeniser[:2]}]'")
    if tokeniser:
        return tokeniser
    code = language_code(language)
    if code in _MECAB and _is_installed(_MECAB[code]):
        return _MECAB[code]
    return _WITHOUT_SPACES.get(code, "13a")


@functools.cache
def _is_installed(tokeniser: str) -> bool:
    try:
        BLEU(tokenize=tokeniser)
    except RuntimeError:
        return False
    return True
