"""WMT25's JSON Lines give one language pair's paragraphs."""

import json

import pytest

from locant.data.corpus import open_corpus
from locant.data.formats.files import read_parallel, read_sentences
from locant.data.formats.sides import Side
from locant.errors import InputError


def document(pair, name, source, reference=None, collection="general"):
    source_lang, target_lang = pair.split("-")
    record = {"collection_id": collection, "doc_id": f"{pair}_#_news_#_{name}"}
    record |= {"src_lang": source_lang, "tgt_lang": target_lang, "src_text": source}
    return record | {"refs": {"refA": {"ref": reference}} if reference else {}}


TEST_SET = [
    document("en-de_DE", "rain", "It rains."),
    document("en-cs_CZ", "rain", "It rains.\n\nStay in.\nRead.", "Prší.\n\nZůstaň doma.\nČti."),
    document("en-cs_CZ", "idioms", "Break a leg.", collection="testsuites"),
    document("en-cs_CZ", "sun", "Sun.\n\nHeat.", "Slunce a horko."),
    document("cs-de_DE", "sun", "Slunce.", "Sonne."),
]
PAIRS = [
    ("It rains.", "Prší."),
    ("Stay in. Read.", "Zůstaň doma. Čti."),
    ("Sun.  Heat.", "Slunce a horko."),
]


def written(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_the_languages_pick_the_documents_and_paragraphs_are_segments(tmp_path):
    name = str(written(tmp_path / "test.jsonl", TEST_SET))
    corpus = open_corpus(name, "en", "cs")
    assert list(corpus) == PAIRS
    assert [each.rpartition("_")[2] for each in corpus.documents()] == ["rain", "rain", "sun"]
    assert list(open_corpus(name, "cs", "de_DE")) == [("Slunce.", "Sonne.")]
    with pytest.raises(InputError, match="cs-de_DE, en-cs_CZ"):
        list(open_corpus(name, "en", "de"))


def test_one_side_is_read_only_if_one_pair_fits(tmp_path):
    path = written(tmp_path / "test.jsonl", TEST_SET)
    assert list(read_sentences(path, Side("target", "cs"))) == [target for _, target in PAIRS]
    with pytest.raises(InputError, match="en-cs_CZ, en-de_DE"):
        list(read_sentences(path, Side("source", "en")))
    path = written(tmp_path / "one pair.jsonl", TEST_SET[1:4])
    assert list(read_sentences(path, Side("source", "en"))) == [source for source, _ in PAIRS]


def test_a_systems_paragraphs_must_be_those_of_the_reference(tmp_path):
    def aligned(*outputs):
        ids = (f"en-cs_CZ_#_news_#_{name}" for name in ("rain", "sun"))
        records = ({"doc_id": i, "hypothesis": text} for i, text in zip(ids, outputs, strict=True))
        paths = [written(tmp_path / "a.jsonl", records), written(tmp_path / "b.jsonl", TEST_SET)]
        return list(read_parallel(paths, [Side("hypothesis", "cs"), Side("target", "cs")]))

    assert aligned("a\n\nb", "c") == list(zip("abc", (t for _, t in PAIRS), strict=True))
    with pytest.raises(InputError, match="same documents"):
        aligned("a", "b\n\nc")


def test_the_human_evaluation_has_the_reference_among_the_systems(tmp_path):
    record = {"scores": {}, "src_text": "Prší.", "doc_id": "cs-de_DE_#_news_#_rain_#_0"}
    record["tgt_text"] = {"Alpha": "Regen.", "refA": "Es regnet."}
    name = str(written(tmp_path / "humeval.jsonl", [record]))
    assert list(open_corpus(name, "cs", "de")) == [("Prší.", "Es regnet.")]
