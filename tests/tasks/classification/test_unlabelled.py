import json

import pytest

from locant.config.schema import DataConfig
from locant.data.corpus import Pair
from locant.data.hashes import TextHash
from locant.errors import InputError
from locant.tasks.classification import task as labelled
from tests.support.letters import Letters


@pytest.fixture
def prepared(tmp_path):
    def prepare(train, dev, test=None, **keys):
        for split, labels in {"train": train, "dev": dev, "test": test}.items():
            if labels:
                rows = (json.dumps({"text": f"t{i}", "label": x}) for i, x in enumerate(labels))
                (path := tmp_path / f"{split}.jsonl").write_text("\n".join(rows))
                keys[split] = str(path)
        return labelled.prepare(DataConfig(**{"no_label": "auto"} | keys), Letters())

    return prepare


@pytest.mark.parametrize("split", ["train", "dev", "test"])
def test_a_minus_one_that_may_mean_either_is_refused(split, prepared):
    splits = dict.fromkeys(["train", "dev", "test"], (0, 1)) | {split: (0, -1, 1)}
    with pytest.raises(InputError, match=rf"{split}\.jsonl: 1 of 3.*data\.no_label"):
        prepared(**splits)


@pytest.mark.parametrize(("mark", "value"), [(-1, "-1"), ("-1.0", "-1"), ("-", "-")])
def test_examples_without_a_label_are_left_out_and_counted(mark, value, prepared, capsys):
    dataset = prepared([0, mark, 1, mark, 1], [1, mark], [0, 1], no_label=value)
    assert dataset.summary["train"]["labels"] == ["0", "1"]
    assert dataset.train[1].tolist() == [0, 1, 1] and dataset.texts["dev"] == [("t0", "1")]
    dropped = [counts["dropped"] for counts in dataset.summary.values()]
    assert dropped == [{"no_label": 2}, {"no_label": 1}, {}]
    assert "train.jsonl: 2 of 5 examples" in capsys.readouterr().err


def test_a_set_with_no_labels_is_never_scored(prepared):
    assert list(prepared([0, 1], [1], [-1, -1], no_label="-1").summary) == ["train", "dev"]
    for keys in ({}, {"no_label": "-1"}, {"regression": True}):
        with pytest.raises(InputError, match=r"dev\.jsonl: 2 of 2"):
            prepared([0, 1], [-1, -1], **keys)


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        ([-1, 1], {}),
        (["-1", "+1"], {}),
        ([-2, -1, 0, 1], {}),
        ([-1, 0, 1], {"no_label": ""}),
        ([-1, 0, 1], {"regression": True}),
    ],
)
def test_where_minus_one_is_an_answer_it_stays(labels, keys, prepared):
    summary = prepared(labels, [-1, labels[-1]], **keys).summary
    assert (summary["train"]["pairs"], summary["dev"]["pairs"]) == (len(labels), 2)


@pytest.mark.parametrize("labels", [["0.5", "2"], ["Yes", "no", "yes"], ["1", "1.0", "2"]])
def test_doubtful_classes_are_refused_until_every_label_is_called_a_class(labels, prepared):
    with pytest.raises(InputError, match="no_label=''"):
        prepared(labels, labels)
    assert prepared(labels, labels, no_label="").summary["train"]["labels"] == labels


def test_only_the_key_gives_back_the_hash_of_a_run_that_took_the_mark_as_a_class(prepared):
    stored = TextHash([Pair("t0", "-1"), Pair("t1", "0"), Pair("t2", "1")]).hex()
    assert prepared([-1, 0, 1], [0], no_label="-1").summary["train"]["sha256"] != stored
    assert prepared([-1, 0, 1], [0], no_label="").summary["train"]["sha256"] == stored


def test_a_trained_model_is_scored_on_the_mark_only_if_that_is_one_of_its_classes():
    pairs = [Pair("a", "-1"), Pair("b", "0")]
    assert labelled.scorable("new", pairs, ["0", "1"], DataConfig()) == pairs[1:]
    assert labelled.scorable("new", pairs, ["-1", "0", "1"], DataConfig()) == pairs
