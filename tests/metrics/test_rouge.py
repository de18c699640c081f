"""ROUGE outside English. tests/metrics/test_task_metrics.py compares English with rouge-score."""

import unicodedata

import pytest

from locant.metrics.metric import References
from locant.metrics.rouge import ROUGE

ROUGE_1 = ROUGE[1]


def rouge_1(outputs, references):
    return ROUGE_1.total(ROUGE_1.counts(tuple(outputs), References((tuple(references),), "de")))


@pytest.mark.parametrize(
    ("output", "reference", "expected"),
    [
        ("Кошка спит на окне.", "кошка сидит на окне", 75),
        ("小猫在睡", "小狗在睡", 75),
        ("बिल्ली सो रही है", "बिल्ली खा रही है", 75),
        ("der Bär ist müde", "der Bör ist müde", 75),
        ("the cats left café", "the cat left café", 100),
    ],
)
def test_words_of_any_script_count_whole(output, reference, expected):
    decomposed = [unicodedata.normalize("NFD", text) for text in (output, reference)]
    for ours, wanted in [(output, reference), (decomposed[0], reference), (output, decomposed[1])]:
        assert rouge_1([ours], [wanted]) == pytest.approx(expected)


def test_the_signature_names_the_tokeniser_that_the_whole_set_gets():
    english = ["a long English summary of some paper"] * 99
    for last, is_unicode in [("Gödel proved it", False), ("кот", True)]:
        lines = (*english, last)
        assert ("unicode" in ROUGE_1.signature(References((lines,), ""))) == is_unicode
        assert rouge_1(lines, lines) == pytest.approx(100)
