import dataclasses
from itertools import islice

import numpy as np
import pytest

from locant.config.schema import DataConfig
from locant.data.corpus import Pair, open_corpus
from locant.data.hashes import TextHash
from locant.data.packing import Cursor, training_batches
from locant.errors import InputError
from locant.tasks.translation.data import prepare

PAIRS = [
    ("a b", "c d"),
    ("caf\xe9", "x"),
    ("a b", "c d"),
    ("a b", "c e"),
    ("cafe\u0301", "x"),
    ("a", "b c d"),
    ("a b c d e", "f g"),
    ("a b", "c d e f"),
    ("", "z"),
    ("a \u2581", "b"),
]


def write(prefix, pairs):
    for language, side in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
        prefix.with_suffix(f".{language}").write_text(
            "".join(f"{text}\n" for text in side), "utf-8"
        )
    return str(prefix)


@pytest.fixture
def data(tmp_path):
    held_out = write(tmp_path / "dev", [*PAIRS[:4], ("a b", "new"), ("a", "b c d"), ("new", "x")])
    return DataConfig(train=write(tmp_path / "train", PAIRS), dev=held_out, test=held_out)


def texts(prepared, side):
    tokens, offsets, _ = prepared.train[Pair._fields.index(side)]
    return [prepared.vocabulary.decode(ids) for ids in np.split(tokens, offsets[1:-1])]


def test_cleaning_is_counted_and_spares_dev_and_test(data):
    plain = prepare(data)
    clean = prepare(dataclasses.replace(data, max_ratio=2.0, drop_duplicates=True))
    assert plain.summary["train"]["dropped"] == {"empty": 1}
    assert clean.summary["train"]["dropped"] == {"empty": 1, "bad_ratio": 2, "duplicate": 2}
    assert texts(clean, "target") == ["c d", "x", "c e", "c d e f", "b"]
    assert clean.texts == plain.texts and clean.summary["test"]["pairs"] == 7
    assert clean.vocabulary.sha256 == plain.vocabulary.sha256


def test_words_are_counted_in_a_script_without_spaces(tmp_path):
    pairs = [
        ("我们明天早上去海边看日出。", "We will go to the beach tomorrow to see the sunrise."),
        ("这本书我已经读过两遍了，可是每次读都会有新的发现和感受。", "I have read it twice now."),
        ("好。", "This line has nothing to do with that one."),
    ]
    name = write(tmp_path / "train", pairs)

    def counts(**keys):
        return prepare(DataConfig(train=name, dev=name, **keys)).summary["train"]

    assert counts(max_ratio=3)["dropped"] == {"bad_ratio": 1}
    assert counts(max_words=11)["dropped"] == {"too_many_words": 1}
    assert counts(max_words=11)["longest_source_words"] == 6
    # A run that counted at spaces has the text's hash, and may resume only on the same pairs.
    stored = TextHash(map(Pair._make, pairs)).hex()
    assert counts(max_words=20)["sha256"] == counts(max_ratio=20)["sha256"] == stored
    assert stored not in (counts(max_words=11)["sha256"], counts(max_ratio=3)["sha256"])


def test_overlap_is_with_the_pairs_that_are_trained_on(data):
    assert prepare(data).summary["dev"]["overlap"] == {"sources": 6, "pairs": 5}
    clean = prepare(dataclasses.replace(data, max_ratio=2.0))
    assert clean.summary["test"]["overlap"] == {"sources": 5, "pairs": 4}
    assert "also in train: 5 of the sources, 4 with their target" in clean.describe()[1]


def test_a_prefix_goes_before_each_source_alone(data):
    prefixed = prepare(dataclasses.replace(data, source_prefix="to de: "))
    assert texts(prefixed, "source") == [f"to de: {t}" for t in texts(prepare(data), "source")]
    assert texts(prefixed, "source")[-1] == "to de: a \u2581"
    assert texts(prefixed, "target") == texts(prepare(data), "target")


def test_the_processes_shares_make_up_each_batch(data):
    prepared = prepare(data)

    def batches(share):
        stream = training_batches(*prepared.train, 5, 8, 0, Cursor(), share)
        return [(batch.target.tokens, cursor) for batch, cursor in islice(stream, 4)]

    shares = [batches(range(first, first + 3)) for first in (0, 3, 6)]
    for (whole, cursor), *parts in zip(batches(None), *shares, strict=True):
        joined = np.concatenate([tokens for tokens, _ in parts])
        assert joined[:5].tolist() == whole.tolist() and not joined[5:].any()
        assert {part for _, part in parts} == {cursor}


def test_corpora_are_joined_with_a_plus_and_tables_matched_with_a_star(tmp_path):
    pyarrow = pytest.importorskip("pyarrow.parquet")
    from pyarrow import table

    for n in (1, 0):
        shard = table({"translation": [{"de": f"Teil {n}", "en": f"part {n}"}]})
        pyarrow.write_table(shard, tmp_path / f"train-0000{n}-of-00002.parquet")
    plus = write(tmp_path / "c++", [("plus", "mehr")])
    extra = write(tmp_path / "extra", [("more", "mehr")])
    corpus = open_corpus(f"{extra}+{tmp_path}/train-*.parquet", "en", "de")
    assert list(corpus) == [("more", "mehr"), ("part 0", "Teil 0"), ("part 1", "Teil 1")]
    assert list(open_corpus(plus, "en", "de")) == [Pair("plus", "mehr")]
    for name in (f"{extra}+{tmp_path}/missing", f"{tmp_path}/missing-*"):
        with pytest.raises(InputError, match=r"cannot find the corpus '[^+]*missing"):
            open_corpus(name, "en", "de")
