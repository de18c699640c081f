import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from locant.config.schema import DataConfig
from locant.data.corpus import Pair
from locant.data.hashes import TextHash
from locant.data.synthetic.toy import word_classes
from locant.errors import InputError
from locant.tasks.classification import task as labelled
from tests.support import glue_files
from tests.support.letters import Letters, spelt


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return str(path)


@pytest.mark.parametrize("task", glue_files.LAYOUTS)
def test_every_glue_layout_is_read_by_name_and_by_path(task, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCANT_DATA", str(tmp_path))
    data = DataConfig(train="glue:train", dev="glue:dev", glue=task)
    folder = tmp_path / "glue" / glue_files.LAYOUTS[task][0]
    with pytest.raises(InputError, match=f"put it at {folder}/train.tsv or"):
        labelled.prepare(data, Letters())
    for name, text in glue_files.files(task).items():
        written(folder / name, text)
    assert labelled.read(str(folder / "train.tsv"), data) == glue_files.expected(task, "train")
    dataset = labelled.prepare(data, Letters())
    assert dataset.texts == {"dev": glue_files.expected(task, "dev")}
    labels, values = {
        "stsb": ([], [3.8, 0]),
        "mnli": (["entailment", "neutral", "contradiction"], [2, 0]),
        "qnli": (["entailment", "not_entailment"], [1, 0]),
        "rte": (["entailment", "not_entailment"], [1, 0]),
    }.get(task.removesuffix("_mismatched"), (["0", "1"], [1, 0]))
    assert dataset.summary["train"]["labels"] == labels
    assert dataset.train[1].tolist() == pytest.approx(values)
    assert dataset.train[1].dtype == (np.int32 if labels else np.float32)


@pytest.mark.parametrize(
    ("task", "name", "text", "cause"),
    [
        ("cola", "test.tsv", "index\tsentence\n0\tA.\n", "line 1: .*no labels for its test"),
        ("qqp", "a.tsv", "id\tquestion1\tquestion2\n0\ta\tb\n", "line 1: .*no labels for its test"),
        ("rte", "a.tsv", glue_files.LAYOUTS["wnli"][1], "line 2: the label is '1'"),
        ("rte", "a.tsv", glue_files.LAYOUTS["qnli"][1], "line 1: for data.glue=rte"),
        ("cola", "a.tsv", "A dog.\tEin Hund.\n", "line 1: 2 fields, but expected 4"),
        ("sst2", "a.tsv", "sentence\tlabel\na\t1\nb\tc\t0\n", "line 3: 3 fields"),
        ("stsb", "a.tsv", "sentence1\tsentence2\tscore\na\tb\t3.800.0\n", "line 2: regression"),
        ("stsb", "a.tsv", "sentence1\tsentence2\tscore\na\tb\t3800\n", "line 2: .*0 to 5"),
        ("mnli", "dev_mismatched.tsv", glue_files.LAYOUTS["mnli"][1], "on dev_matched.tsv"),
        ("sst2", "a.tsv", "sentence\tlabel\n", "no examples"),
        ("", "a.tsv", "A dog.\tEin Hund.\n", "a.tsv, line 1: .*text, label"),
        ("", "a.en", "A dog.\n" * 9, "a.en, line 1: .*text, label"),
        ("", "a.jsonl", '{"en": "a", "de": "b"}\n', "a.jsonl, line 1: .*text, label"),
        ("", "a.jsonl", '\n{"text": "a", "label": null}\n', "line 2: the label is missing"),
        ("", "a.jsonl", '{"text": "a", "label": [1]}\n', "line 1: the label must be one"),
        ("", "a.jsonl", '{"text": "\\ud800", "label": 1}\n', "line 1: .*not text"),
        ("", "a.csv", "text,label\na,1\nb,\n", "line 3: the label is missing"),
        ("", "a.csv", "text,label\na,1\ntext,label\n", "line 3: the header"),
        ("", "a.csv", "text,label,Label\na,1,2\n", "two fields named 'label'"),
        ("", "a.csv", "", "no examples"),
    ],
)
def test_wrong_files_are_refused(task, name, text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        labelled.read(written(tmp_path / name, text), DataConfig(glue=task))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "no training data"),
        ({"train": "glue:train"}, "needs data.glue"),
        ({"train": "glue:test", "glue": "rte"}, "no labels for its test"),
        ({"train": "tfds:glue:test_matched", "glue": "mnli"}, "no labels for its test"),
        ({"train": "tfds:glue/rte:train", "glue": "mrpc"}, "another task"),
        ({"train": "tfds:glue:validation_mismatched", "glue": "mnli"}, "unknown split"),
        ({"train": "glue:train", "glue": "rte", "regression": True}, "has classes"),
        ({"train": "multi30k:train"}, "a set of sentence pairs"),
        ({"train": "reviews:train"}, "named sets are glue"),
        ({"train": "toy:valid"}, "unknown split"),
    ],
)
def test_wrong_names_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        labelled.prepare(DataConfig(**settings), Letters())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", 'label\ttext\ttext_pair\n1\ta, "b"\tc d\n\nno\te\t\n'),
        ("a.csv", 'id,text,text_pair,label\r\n7,"a, ""b""","c\r\nd",1\r\n8,e,,no\r\n'),
        ("a.csv", 'Reviews;;\n;;\nText;Text Pair;Label\n"a, ""b""";c\td;1\ne;;no\n'),
        (
            "a.jsonl",
            '{"text": "a, \\"b\\"", "text_pair": "c\\nd", "label": 1}\n'
            '{"text": "e", "label": "no"}',
        ),
    ],
)
def test_every_format_gives_the_same_pairs(name, text, tmp_path):
    pairs = labelled.read(written(tmp_path / name, text), DataConfig())
    assert pairs == [Pair('a, "b"\tc d', "1"), Pair("e", "no")]


@pytest.mark.parametrize("label", ["nan", "inf", "1e39", "3,5", "1_0", "good"])
def test_regression_refuses_what_is_no_finite_number(label, tmp_path):
    name = written(tmp_path / "a.tsv", f"text\tlabel\na\t-2.50\nb\t{label}\n")
    with pytest.raises(InputError, match="line 3: regression needs a number"):
        labelled.read(name, DataConfig(regression=True))


def test_the_longer_part_is_cut_first_and_the_second_on_a_tie():
    sources = ["a_\tcd", "abcdefg\th", "a\tbcdefgh", "abcd\tefgh", "abcdef", "abcdefg", "a\t"]
    pairs = [Pair(source, "") for source in sources]
    sentences, cut = labelled.encode(pairs, Letters(), DataConfig(max_length=8))
    expected = ["^a_$cd$", "^abcd$h$", "^a$bcde$", "^abc$ef$", "^abcdef$", "^abcdef$", "^a$$"]
    assert spelt(sentences) == expected and cut == 4
    types = "0000111 00000011 00011111 00000111 00000000 00000000 0001"
    assert "".join(map(str, sentences.extras["type"])) == types.replace(" ", "")
    with pytest.raises(InputError, match="no room"):
        labelled.encode(pairs, Letters(), DataConfig(max_length=4))


def test_without_dev_repeats_are_held_out_together_and_unseen_by_the_vocabulary(tmp_path):
    pairs = [Pair(f"text {chr(0x4E00 + n % 40)}", "ba"[n % 2]) for n in range(80)] + [Pair("", "a")]
    lines = "\n".join(json.dumps({"text": text, "label": label}) for text, label in pairs)
    dataset = labelled.prepare(DataConfig(train=written(tmp_path / "a.jsonl", lines)))
    assert dataset.summary["train"] | {"longest_tokens": 0} == {
        "paired": False,
        "pairs": 76,
        "dropped": {"empty": 1, "held_out": 4},
        "sha256": TextHash(pairs).hex(),
        "labels": ["a", "b"],
        "longest_tokens": 0,
        "shortened": 0,
        "synthetic": False,
    }
    held = Counter(pair.source for pair in dataset.texts["dev"])
    assert list(held.values()) == [2, 2]
    for text, _ in pairs[:40]:
        assert (text[-1].encode() in dataset.vocabulary.model) == (text not in held)


@pytest.mark.parametrize(
    ("train", "dev", "cause"),
    [
        ("a,,x\nb,,x", "c,,x", "at least two classes"),
        ("a,,x\nb,,y", "c,,x\nd,,z", "dev.csv: example 2 has the label 'z'"),
        ("a,b,x\nb,c,y", "c,,x", "dev.csv has single texts"),
    ],
)
def test_splits_that_do_not_fit_are_refused(train, dev, cause, tmp_path):
    train, dev = (
        written(tmp_path / f"{name}.csv", f"text,text_pair,label\n{rows}\n")
        for name, rows in (("train", train), ("dev", dev))
    )
    with pytest.raises(InputError, match=cause):
        labelled.prepare(DataConfig(train=train, dev=dev), Letters())


def test_composed_and_decomposed_labels_are_one_class(tmp_path):
    labels = ["\xe9", "e\N{COMBINING ACUTE ACCENT}", "1"]
    name = written(tmp_path / "a.csv", "text,label\n" + "".join(f"abc,{c}\n" for c in labels))
    dataset = labelled.prepare(DataConfig(train=name, dev=name, max_length=4), Letters())
    assert dataset.summary["train"]["labels"] == ["1", "\xe9"]
    size = len(labels)
    assert dataset.describe()[0] == f"train: {size} examples, {size} cut to data.max_length"


def test_toy_labels_are_balanced_and_give_the_number_of_the_first_noun():
    pairs, classes = labelled.read("toy:test", DataConfig()), word_classes()
    for source, label in pairs:
        noun = next(word for word in source.split() if classes[word] == "noun")
        assert label == ("plural" if noun.endswith("s") else "singular")
    assert 0.45 < np.mean([label == "plural" for _, label in pairs]) < 0.55
    summary = labelled.prepare(DataConfig(train="toy:dev"), Letters()).summary
    assert summary["train"]["synthetic"] and summary["dev"]["synthetic"]


def test_mrpc_has_its_published_sizes(real_data):
    real_data("mrpc")
    data = DataConfig(glue="mrpc")
    train, dev = (labelled.read(f"glue:{split}", data) for split in ("train", "dev"))
    assert (len(train), len(dev)) == (3668, 408)
    assert Counter(label for _, label in dev) == {"1": 279, "0": 129}
    with pytest.raises(InputError, match="line 1"):
        labelled.read(str(real_data("mrpc/dev.tsv")), replace(data, glue="qqp"))
