"""Public corpora, with the oddities that they really have."""

import pytest

from locant.data.corpus import open_corpus
from locant.data.formats.files import read_sentences
from locant.data.formats.sides import Side
from locant.errors import InputError
from locant.metrics.translation import BLEU


def sentences(path, language=""):
    return list(read_sentences(path, Side("source", language)))


def without_spaces(texts):
    return ["".join(text.split()) for text in texts]


def test_next_line_characters_do_not_split_newstest2009(real_data):
    pairs = list(open_corpus(str(real_data("wmt/newstest2009.de").with_suffix("")), "en", "de"))
    assert len(pairs) == 2525 and any("\x85" in pair.target for pair in pairs)


@pytest.mark.parametrize("language", ["en", "de"])
def test_sgml_equals_its_plain_form(real_data, language):
    marked = sentences(real_data(f"wmt/sgm/newstest2014-deen-ref.{language}.sgm"))
    plain = sentences(real_data(f"wmt/newstest2014.{language}"))
    assert len(marked) == 3003 and without_spaces(marked) == without_spaces(plain)
    assert any(" & " in text for text in marked)


def test_xml_equals_its_plain_form(real_data):
    pairs = open_corpus(str(real_data("wmt21/newstest2021.de-fr.all.xml")), "de", "fr")
    for marked, name in zip(zip(*pairs, strict=True), ["src.de", "ref.A.fr"], strict=True):
        plain = sentences(real_data(f"wmt21/newstest2021.de-fr.{name}"))
        assert len(marked) == 1000 and without_spaces(marked) == without_spaces(plain)


@pytest.mark.parametrize("name", ["English-PUD/en", "German-PUD/de"])
def test_multiword_tokens_and_empty_nodes_spell_the_sentence(real_data, tmp_path, name):
    path = real_data(f"ud/UD_{name}_pud-ud-test.conllu")
    lines = path.read_bytes().split(b"\n")
    (tmp_path / "bare.conllu").write_bytes(b"\n".join(x for x in lines if not x.startswith(b"#")))
    spelled = sentences(tmp_path / "bare.conllu")
    assert len(spelled) == 1000 and without_spaces(spelled) == without_spaces(sentences(path))


def test_crlf_in_wikitext(real_data):
    for path in real_data("wikitext2").iterdir():
        texts = sentences(path)
        assert len(texts) == path.read_bytes().count(b"\r\n") and "\r" not in "".join(texts)


def test_a_bom_and_unpaired_quotes_in_mrpc(real_data):
    path = real_data("mrpc/train.tsv")
    pairs = list(open_corpus(str(path), "#1 String", "#2 String"))
    assert len(pairs) == 3668
    assert any(pair.source.startswith('"') and pair.source.count('"') % 2 for pair in pairs)
    assert {pair.source for pair in open_corpus(str(path), "Quality", "#1 ID")} == {"0", "1"}


def test_lists_in_scitldr_are_not_mistaken_for_sentences(real_data):
    with pytest.raises(InputError, match="line 1: the field 'target' is a list of strings"):
        list(open_corpus(str(real_data("scitldr/dev.jsonl")), "en", "de"))


@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("wmt/newstest2014.de", 62_688),
        ("wmt/newstest2013.de", 63_737),
        ("multi30k/test_2016_flickr.de.gz", 12_106),
    ],
)
def test_references_have_their_known_length(real_data, name, tokens):
    texts = sentences(real_data(name))
    assert BLEU().corpus_score(texts, [texts]).ref_len == tokens
