import json
from dataclasses import replace
from math import log

import pytest

from locant.config.schema import DataConfig
from locant.data.packing import Sentences
from locant.errors import InputError
from locant.tasks.summarisation import data as summaries
from locant.tasks.summarisation.data import by_tfidf, split_passages, tfidf_scores
from tests.support.letters import Letters, spelt


def written(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def test_tfidf_is_the_papers_formula_and_ties_keep_their_order():
    passages = ["the z", "the Cat, the cat", "the dog", "the cat", "the a"]
    scores = [0, 2 * log(5 / 2), log(5), log(5 / 2), 0]
    assert tfidf_scores("The cat dog cat bird", passages) == pytest.approx(scores)
    assert by_tfidf("The cat dog", passages) == [passages[i] for i in (1, 2, 3, 0, 4)]


def test_with_no_title_the_query_is_the_input_and_the_score_is_per_word():
    a, rare = 3 * log(4 / 2), log(4)
    scores = [(rare + rare) / 2, (2 * a + rare) / 3, a, 0]
    assert tfidf_scores("", ["b c", "a a d", "a", "..."]) == pytest.approx(scores)


@pytest.mark.parametrize(
    "parted",
    [
        "Dr. Li et al. Met J. Doe, e.g. At 3.5 km.|\"Why?\" he said.|It's Bo's.|(Yes!)|No",
        "the cat sat .|it slept .",
    ],
)
def test_a_line_is_parted_at_the_ends_of_its_sentences(parted):
    assert split_passages(parted.replace("|", " ") + "\n") == parted.split("|")


@pytest.mark.parametrize(
    ("source", "documents"),
    [
        ("One up. Two up.", [["One up.", "Two up."]]),
        ("One up. Two up.\r\n\nThree", [["One up. Two up.", "Three"]]),
        (["One up. Two\nup.", " ", "Three"], [["One up. Two up.", "Three"]]),
        ([["a", "b"], [], ["c"]], [["a", "b"], ["c"]]),
        ("", []),
    ],
)
def test_every_shape_of_source_is_read_from_a_file_and_from_a_line(source, documents, tmp_path):
    record = {"source": source, "title": "T"}
    name = written(tmp_path / "a.jsonl", record | {"target": ["x\ty", "", "z"]})
    [pair] = summaries.read(name, DataConfig())
    assert json.loads(pair.source) == {"title": "T", "documents": documents}
    assert pair.target == "x y\tz"
    assert summaries.from_text(json.dumps(record)) == (pair.source, "")
    assert summaries.from_text(pair.source) == (pair.source, "")


def test_a_line_that_is_not_json_is_a_document_but_broken_json_is_refused():
    stored = json.loads(summaries.from_text("{x} is one set. So is it.").source)
    assert stored == {"title": "", "documents": [["{x} is one set.", "So is it."]]}
    for line in '{"source": "a"', '{"text": "a"}':
        with pytest.raises(InputError, match="JSON object"):
            summaries.from_text(line)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"en": "a", "de": "b"}, "needs the fields source, target"),
        ({"source": ["a", ["b"]], "target": "c"}, "the field 'source' is not text"),
        ({"source": "a", "target": [" "]}, "the field 'target' has no summary"),
        ({"source": "a", "target": "\ud800"}, "the field 'target' is not text"),
        ("A dog.", "expected an object"),
    ],
)
def test_wrong_records_are_refused(record, cause, tmp_path):
    name = written(tmp_path / "a.jsonl", {"source": "a", "target": "b"}, record)
    with pytest.raises(InputError, match=f"a.jsonl, line 2: {cause}"):
        summaries.read(name, DataConfig())


def test_each_reference_that_fits_is_trained_on_beside_the_cut_extract(tmp_path):
    name = written(
        tmp_path / "a.jsonl",
        {"title": "Cat x", "source": [["Up. On"], ["cat _"]], "target": ["long", "abc", "d"]},
        {"source": "e", "target": "f"},
        {"source": [], "target": "g"},
    )
    data = DataConfig(train=name, dev=name, max_length=13, summary_length=4)
    dataset = summaries.prepare(data, Letters())
    assert list(map(spelt, dataset.train)) == [["cat _ Up$"] * 2 + ["e$"], ["abc$", "d$", "f$"]]
    train, dev = dataset.summary["train"], dataset.texts["dev"]
    assert (train["pairs"], train["longest_tokens"]) == (3, 13)
    assert train["dropped"] == {"too_long": 1, "empty": 1}
    lead = summaries.encode_extracts(dev, Letters(), replace(data, extractor="lead"), 4)
    extracts, shortened = zip(*lead, strict=True)
    assert spelt(Sentences.of(extracts)) == ["Up. On c$", "e$", "$"]
    assert shortened == (True, False, False)
    assert summaries.baselines(dev) == {
        "first sentence": ["Up.", "e", ""],
        "tf-idf": ["cat _", "e", ""],
    }
    for change, cause in ({"summary_length": 1}, "no summary"), ({"max_length": 5}, "no room"):
        with pytest.raises(InputError, match=cause):
            summaries.prepare(replace(data, **change), Letters())


@pytest.mark.parametrize(
    ("letters", "max_length", "room", "dropped"),
    [(5, 128, 48, 0), (89, 256, 90, 0), (89, 128, 64, 1)],
)
def test_the_training_summaries_set_their_own_room(letters, max_length, room, dropped, tmp_path):
    name = written(tmp_path / "a.jsonl", {"source": "e" * 300, "target": ["f" * letters, "g"]})
    data = DataConfig(train=name, dev=name, max_length=max_length, summary_length=0)
    dataset = summaries.prepare(data, Letters())
    train = dataset.summary["train"]
    assert (train["summary_length"], train["dropped"].get("too_long", 0)) == (room, dropped)
    assert dataset.train[0].longest == max_length - room


def test_a_toy_summary_comes_from_the_passage_that_the_title_picks():
    dataset = summaries.prepare(DataConfig(train="toy:dev", vocab_size=400))
    assert dataset.summary["train"]["dropped"] == {"held_out": 10}
    dev = dataset.texts["dev"]
    found = summaries.baselines(dev)
    assert found["first sentence"] != found["tf-idf"]
    for pair, passage in zip(dev, found["tf-idf"], strict=True):
        words = iter(passage.split())
        assert len(pair.target.split()) == 3 and all(word in words for word in pair.target.split())


@pytest.mark.parametrize(("split", "size"), [("train", 1992), ("dev", 619), ("test", 618)])
def test_scitldr_has_its_published_sizes(split, size, real_data):
    real_data(f"scitldr/{split}.jsonl")
    assert len(summaries.read(f"scitldr:{split}", DataConfig())) == size
