"""The text that BLEU, chrF and ROUGE are defined on: whole words, composed (NFC), no markup."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from locant.errors import InputError
from locant.metrics.metric import Lines

_BPE = re.compile(r"(?<=\S)@@(?: |$)")
_SENTENCEPIECE = re.compile(r"(?<!\S)\u2581(?!\u2581)")
# ##AT##-##AT## is a hyphen in tokenised WMT text, and no WordPiece marker.
_WORDPIECE = re.compile(r"(?<=\S) ##(?!AT##)(?=[^\s#])")
_REMOVE_BPE = "Pass --remove-bpe, or in training --config.data.remove_bpe=True, to join the pieces"


class _Defect(NamedTuple):
    pattern: re.Pattern[str]
    tolerated: float  # the share of lines in which the pattern is taken for ordinary text
    description: str
    remedy: str


_SUBWORD_MARKERS = (
    _Defect(_BPE, 0.05, "BPE markers (@@)", _REMOVE_BPE),
    _Defect(_SENTENCEPIECE, 0.05, "SentencePiece markers (\u2581)", _REMOVE_BPE),
    _Defect(_WORDPIECE, 0.05, "WordPiece markers (##)", _REMOVE_BPE),
)
_LAYOUTS = (
    _Defect(
        re.compile(r"\t+"),
        0.1,
        "tab-separated fields",
        "Keep one sentence on each line, and give each reference a file of its own",
    ),
    _Defect(
        re.compile(r"^<seg\b|</s(?:eg)?>$|^<(\w+)\b[^>]*>(?=.*</\1>$)"),
        0.1,
        "markup around the sentence",
        "Remove the tags, or give a WMT file the ending .sgm or .xml",
    ),
)


def normalised(lines: Iterable[str], remove_bpe: bool = False) -> Lines:
    """The lines as they are scored: in NFC, and with their subwords joined if that is asked for."""
    joined = map(_join_subwords, lines) if remove_bpe else lines
    return tuple(unicodedata.normalize("NFC", line) for line in joined)


def require_plain_text(name: str, lines: Sequence[str], remove_bpe: bool = False) -> None:
    """Refuses text whose score would be meaningless. The message calls it `name`."""
    _refuse(_LAYOUTS, name, lines)
    if not remove_bpe:
        require_whole_words(name, lines)


def require_whole_words(name: str, lines: Sequence[str]) -> None:
    """Refuses text that has been segmented into subwords."""
    _refuse(_SUBWORD_MARKERS, name, lines)


def _refuse(defects: Iterable[_Defect], name: str, lines: Sequence[str]) -> None:
    """A single occurrence is ordinary text, however few the lines are."""
    for pattern, tolerated, description, remedy in defects:
        counts = [len(pattern.findall(line.strip())) for line in lines]
        affected = [number for number, count in enumerate(counts, start=1) if count]
        if sum(counts) > 1 and len(affected) > tolerated * len(lines):
            raise InputError(
                f"{name}: {len(affected):,} of {len(lines):,} lines have {description}, first "
                f"line {affected[0]}, so a score of this text would be meaningless. {remedy}."
            )


def _join_subwords(line: str) -> str:
    if _SENTENCEPIECE.search(line):
        return line.replace(" ", "").replace("\u2581", " ").strip()
    return _WORDPIECE.sub("", _BPE.sub("", line))
