import gzip
import json
import unicodedata
from dataclasses import replace

import numpy as np
import pytest

from locant.config.schema import DataConfig
from locant.data import documents
from locant.data.corpus import Pair
from locant.data.formats import prose
from locant.data.hashes import TextHash
from locant.errors import InputError
from tests.support.letters import Letters, spelt

WIKITEXT = (
    " \n = One = \n \n Let x \n = x + y = \n be so . \n \n = z = \n end \n \n = = Part = = \n \n"
    " More . \n \n \n = Two = \n \n Last . \n"
).replace("\n", "\r\n")


def read(name):
    return [json.loads(pair.source) for pair in documents.read(str(name), DataConfig())]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.txt", "\na\n  b\n \n\nc\x85d\re", ["a\n  b", "c\x85d\re"]),
        ("a.txt.gz", "a\r\nb\r\n\r\n = c = \r\n\r\n", ["a\nb", " = c = "]),
        ("a.txt", "a\nb\n<|endoftext|>\nc<|endoftext|>d\n<|endoftext|>\n", ["a\nb", "c", "d"]),
        ("a.jsonl", '{"text": "a\\n\\nb", "id": 1}\n\n{"text": ""}\n', ["a\n\nb", ""]),
        (
            "a.raw",
            WIKITEXT,
            [
                "= One =\nLet x\n= x + y =\nbe so .\n= z =\nend\n= = Part = =\nMore .",
                "= Two =\nLast .",
            ],
        ),
    ],
)
def test_each_format_is_parted_into_documents(name, text, expected, tmp_path):
    content = text.encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    assert read(tmp_path / name) == expected


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.tsv", "A dog.\tEin Hund.\n", "a.tsv, line 1: documents come as"),
        ("a.jsonl", '{"text": "a"}\n{"en": "a"}\n', "line 2: needs the field text"),
        ("a.jsonl", '{"text": "\\udc00"}\n', "line 1: .*not text"),
        ("a.jsonl", '{"text": " "}\n', "only empty"),
        ("a.txt", " \n\n", "no documents"),
        ("a.txt", "a\nb\n", "at least two different documents"),
    ],
)
def test_wrong_files_are_refused(name, text, cause, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        documents.prepare(DataConfig(train=str(tmp_path / name)), Letters())


def test_training_tokens_are_mapped_and_lack_the_held_out_documents(tmp_path, monkeypatch):
    monkeypatch.setattr("locant.data.encoding._CHARACTERS_AT_ONCE", 50)
    texts, path = [f"_{n:02}\nx" for n in range(40)], tmp_path / "a.jsonl"
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in ["", *texts]))
    data = DataConfig(train=str(path), max_length=4)
    dataset = documents.prepare(data, Letters())
    held = [json.loads(pair.source) for pair in dataset.texts["dev"]]
    assert spelt(dataset.train) == [f"{text}$" for text in texts if text not in held]
    assert spelt(documents.encode(dataset.texts["dev"], Letters())) == [f"{t}$" for t in held]
    assert isinstance(dataset.train.tokens.base, np.memmap)
    assert dataset.summary["train"] == {
        "pairs": 38,
        "dropped": {"empty": 1, "held_out": 2},
        "sha256": TextHash(Pair(json.dumps(text), "") for text in ["", *texts]).hex(),
        "tokens": 38 * 6,
        "longest_tokens": 4,
        "synthetic": False,
    }
    with_dev = documents.prepare(DataConfig(train=str(path), dev=str(path)), Letters())
    assert (with_dev.train.size, len(with_dev.texts["dev"])) == (40, 41)
    path.write_text(path.read_text().replace("nx", "ny"))
    assert all(text.endswith("y$") for text in spelt(documents.prepare(data, Letters()).train))


def test_the_vocabulary_learns_from_long_lines_and_keeps_line_breaks(tmp_path):
    texts = ["zebra crossing " * 400, "\N{CJK UNIFIED IDEOGRAPH-4E00}" * 3000, "a \n  b\tc\nd"]
    (path := tmp_path / "a.txt").write_text("\n\n".join(texts), encoding="utf-8")
    dataset = documents.prepare(DataConfig(train=str(path), dev=str(path), vocab_size=400))
    vocabulary, (tokens, offsets, _) = dataset.vocabulary, dataset.train
    assert len(vocabulary.encode("zebra crossing")) == 3
    assert texts[1][0].encode() in vocabulary.model
    assert [vocabulary.decode(ids) for ids in np.split(tokens, offsets[1:-1])] == texts


def test_a_missing_named_set_says_where_it_belongs(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCANT_DATA", str(tmp_path))
    with pytest.raises(InputError, match=f"{tmp_path}/wikitext2/wiki.train.raw"):
        read("wikitext2:train")


@pytest.mark.parametrize("split", ["valid", "test"])
def test_wikitext_has_its_sixty_articles_and_loses_no_word(split, real_data):
    path, articles = real_data(f"wikitext2/wiki.{split}.raw"), read(f"wikitext2:{split}")
    assert len(articles) == 60
    assert " ".join(articles).split() == path.read_text(encoding="utf-8").split()


def test_wikitext_can_be_read_as_it_stands(tmp_path):
    (path := tmp_path / "a.raw").write_bytes(WIKITEXT.encode())
    data = DataConfig(train=str(path), dev=str(path), keep_blank_lines=True)
    first, second = map(documents.text, documents.read(str(path), data))
    assert first + second == WIKITEXT.replace("\r", "") and second == " = Two = \n \n Last . \n"
    assert prose.count_words(second) == 5 + 3 and prose.count_words("a b\n\nc\n") == 3
    dropped = documents.prepare(replace(data, keep_blank_lines=False), Letters())
    assert len(documents.prepare(data, Letters()).train.tokens) > len(dropped.train.tokens)


def test_wikitext_has_the_published_number_of_words(real_data):
    path = real_data("wikitext2/wiki.test.raw")
    pairs = documents.read("wikitext2:test", DataConfig(keep_blank_lines=True))
    articles = list(map(documents.text, pairs))
    assert len(articles) == 60 and "".join(articles) == path.read_text("utf-8")
    assert sum(map(prose.count_words, articles)) == 245_569


def test_each_file_of_a_folder_is_a_document(tmp_path):
    files = {"b.txt": b"\xef\xbb\xbfone\r\n\r\n two\r\n", "a/z.md": b"x", ".hidden": b"\0"}
    for name, content in (files | {"c.txt.gz": gzip.compress(b"y\n")}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert read(tmp_path) == ["x", "one\n\n two\n", "y\n"]
    data = DataConfig(train=str(tmp_path), dev=str(tmp_path))
    for text in ("x", "changed"):
        (tmp_path / "a/z.md").write_text(text)
        assert spelt(documents.prepare(data, Letters()).train)[0] == f"{text}$"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda folder: (folder / "empty").mkdir(), "no documents"),
        (lambda folder: (folder / "a.jsonl").write_text("{}"), "Give that file itself"),
        (lambda folder: (folder / "a.png").write_bytes(b"\x89PNG\n"), "a.png, line 1.*not UTF-8"),
        (lambda folder: (folder / "again").symlink_to(folder), "circular link"),
    ],
)
def test_wrong_folders_are_refused(make, cause, tmp_path):
    make(tmp_path)
    with pytest.raises(InputError, match=cause):
        read(tmp_path)


@pytest.mark.parametrize("word", ["one two ", "line\r\n", "e\N{COMBINING ACUTE ACCENT}"])
def test_a_huge_document_is_read_in_pieces_that_add_up_to_it(word, tmp_path, monkeypatch):
    monkeypatch.setattr("locant.data.formats.text.MAX_LINE_CHARACTERS", 70_000)
    monkeypatch.setattr(prose, "MAX_DOCUMENT_CHARACTERS", 50_000)
    monkeypatch.setattr(prose, "CHUNK_CHARACTERS", 1000)
    (path := tmp_path / "text").write_bytes((word * 90_000 + "end").encode())
    expected = unicodedata.normalize("NFC", path.read_text("utf-8"))
    for found in (read(path), read(tmp_path)):
        assert "".join(found) == expected and max(map(len, found)) <= 1000
        if word.isascii():
            assert " ".join(found).split() == expected.split()


def test_dev_is_held_out_from_a_corpus_on_one_line(tmp_path):
    (path := tmp_path / "text").write_text(whole := "".join(f" {n}" for n in range(3000)))
    dataset = documents.prepare(DataConfig(train=str(path), vocabulary="character"))
    [held_out] = map(documents.text, dataset.texts["dev"])
    trained = dataset.vocabulary.decode(dataset.train.tokens)
    assert trained == whole.replace(held_out, "") and 0.04 < len(held_out) / len(whole) <= 0.05
