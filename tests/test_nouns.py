import pytest

from locant.nouns import count_of


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ((1, "summaries"), "1 summary"),
        ((0, "summaries"), "0 summaries"),
        ((1, "synthetic pairs"), "1 synthetic pair"),
        ((1001, "tokens"), "1,001 tokens"),
        (("1", "seeds"), "1 seed"),
        (("1 to 3", "seeds"), "1 to 3 seeds"),
        ((1, "texts were cut", "text was cut"), "1 text was cut"),
        ((2, "texts were cut", "text was cut"), "2 texts were cut"),
    ],
)
def test_a_noun_agrees_with_its_number(given, words):
    assert count_of(*given) == words
