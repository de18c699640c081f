import pytest

from locant.metrics.answers import EXACT_MATCH, by_source_length, token_accuracy
from locant.metrics.metric import References


@pytest.mark.parametrize(
    "output, counts",
    [("1 2 3", [3, 3]), ("1 9 3", [2, 3]), ("2 3", [0, 3]), ("1 2 3 4 5 6", [3, 4]), ("", [0, 3])],
)
def test_token_accuracy_is_by_place(output, counts):
    for kind, space in [("word", " "), ("character", "")]:
        ours, wanted = (space.join(text.split()) for text in (output, "1 2 3"))
        assert token_accuracy(kind).counts((ours,), References(((wanted,),), "")).tolist() == [
            counts
        ]


def test_scores_by_length():
    sources, references = ["1+1", "22+22", "3+3"], ["20", "440", "60"]
    metrics = EXACT_MATCH, token_accuracy("character")
    assert by_source_length(metrics, sources, ["20", "400", "61"], references, "character") == [
        {"length": 3, "examples": 2, "exact_match": 50, "token_accuracy": 75},
        {"length": 5, "examples": 1, "exact_match": 0, "token_accuracy": pytest.approx(200 / 3)},
    ]
