import unicodedata

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from locant.data.synthetic import toy
from locant.data.vocabulary import EOS, Vocabulary
from locant.errors import InputError

TEXTS = [text for sentence in toy.sentences("dev") for text in sentence[:2]] + ["café"] * 50


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary.train(TEXTS, 400)


@given(st.text().map(str.strip))
@example("… ½ 🙂 ﬁ  two\tspaces\u00a0<s> </s> <unk> <0x41> \ufffd")
@example("\u2581a\u2581\u2581 the\u2581")
def test_any_text_survives(vocabulary, text):
    *ids, last = vocabulary.encode(text)
    assert last == EOS and all(token > EOS for token in ids)
    assert vocabulary.decode(ids) == unicodedata.normalize("NFC", text)


def test_one_corpus_gives_one_vocabulary_in_either_unicode_form(vocabulary):
    decomposed = [unicodedata.normalize("NFD", text) for text in TEXTS]
    assert Vocabulary.train(decomposed, 400).model == vocabulary.model
    assert vocabulary.encode(decomposed[-1]) == vocabulary.encode("café")


def test_a_small_corpus_gives_fewer_pieces_than_asked():
    assert 260 < len(Vocabulary.train(["a small corpus"], 8000)) < 400


def test_too_few_pieces_are_refused_with_the_number_needed():
    with pytest.raises(InputError, match=r"vocab_size=100 .* needs at least 2\d\d"):
        Vocabulary.train(TEXTS, 100)


def test_pieces_show_spaces_bytes_and_special_tokens(vocabulary):
    assert vocabulary.pieces(vocabulary.encode("the!")) == ["\u2581the", "<0x21>", "</s>"]
