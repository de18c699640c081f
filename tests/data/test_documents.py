import gzip
import json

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
        ("a.txt", "a\n\n" + "b\n" * 60, "line 3: .*limit of 100 characters"),
    ],
)
def test_wrong_files_are_refused(name, text, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(prose, "MAX_DOCUMENT_CHARACTERS", 100)
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        documents.prepare(DataConfig(train=str(tmp_path / name)), Letters())


def test_training_tokens_are_mapped_and_lack_the_held_out_documents(tmp_path, monkeypatch):
    monkeypatch.setattr("locant.data.token_files._CHARACTERS_AT_ONCE", 50)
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
