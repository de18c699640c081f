from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from locant.config.schema import DataConfig
from locant.data.cache import cached
from locant.data.splits import TrainingSplit
from locant.data.synthetic import toy
from locant.errors import InputError
from locant.tasks.translation.data import prepare

PAIRS = [sentence[:2] for sentence in toy.sentences("dev")]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCANT_CACHE", str(tmp_path / "cache"))


def write(prefix, pairs):
    for language, side in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
        prefix.with_suffix(f".{language}").write_text("".join(f"{text}\n" for text in side))
    return DataConfig(train=str(prefix), dev=str(prefix), vocab_size=500, max_length=64)


def stored_pairs(data):
    def texts(side):
        spans = zip(side.offsets, side.offsets[1:], strict=False)
        return [data.vocabulary.decode(side.tokens[start:end]) for start, end in spans]

    return list(zip(texts(data.train[0]), texts(data.train[1]), strict=True))


def test_training_drops_whole_pairs_and_dev_drops_none(tmp_path):
    bad = [("", "x"), ("x", " "), ("", ""), ("x", "y " * 64)]
    data = prepare(write(tmp_path / "a", PAIRS[:50] + bad + PAIRS[50:]))
    assert stored_pairs(data) == PAIRS
    assert data.summary["train"]["dropped"] == {"empty": 3, "too_long": 1}
    assert (data.summary["train"]["pairs"], data.summary["dev"]["pairs"]) == (200, 204)


def test_max_words_caps_both_sides_of_training_and_nothing_else(tmp_path):
    pairs = [("a b c", "x y z"), ("a b c d", "x"), ("a", "w x y z"), ("a", "x")]
    whole = prepare(config := write(tmp_path / "a", pairs))
    capped = prepare(replace(config, max_words=3))
    assert stored_pairs(capped) == [pairs[0], pairs[3]]
    assert capped.summary["train"]["dropped"] == {"too_many_words": 2}
    assert capped.summary["train"]["longest_source_words"] == 3
    assert capped.texts["dev"] == pairs and capped.vocabulary.sha256 == whole.vocabulary.sha256


def test_the_concatenated_split_joins_the_test_set(tmp_path):
    test = write(tmp_path / "b", zip("abcde", "vwxyz", strict=True)).train
    data = prepare(replace(write(tmp_path / "a", PAIRS), test=test, concatenate=3))
    assert data.texts["concatenated"] == [("a b", "v w"), ("c d e", "x y z")]
    assert data.describe()[-3:-1] == ["test: 5 pairs", "concatenated: 2 pairs"]


def test_without_a_dev_set_sources_are_held_out_with_their_repeats(tmp_path):
    data = prepare(replace(write(tmp_path / "a", [("", "x"), *PAIRS, *PAIRS]), dev=""))
    assert len(data.texts["dev"]) == data.summary["train"]["dropped"]["held_out"] == 20
    assert not set(data.texts["dev"]) & set(stored_pairs(data))
    assert sorted(data.texts["dev"] + stored_pairs(data)) == sorted(PAIRS * 2)


def test_the_cache_goes_by_content(tmp_path, monkeypatch):
    first = prepare(write(tmp_path / "a", PAIRS))
    with monkeypatch.context() as patch:
        patch.setattr(TrainingSplit, "__iter__", None)
        assert prepare(write(tmp_path / "elsewhere", PAIRS)).summary == first.summary
    assert stored_pairs(prepare(write(tmp_path / "a", PAIRS[::-1]))) == PAIRS[::-1]
    swapped = replace(write(tmp_path / "a", PAIRS), source_lang="de", target_lang="en")
    assert stored_pairs(prepare(swapped)) == [pair[::-1] for pair in PAIRS]


def test_a_cut_cache_entry_is_rebuilt(tmp_path):
    config = write(tmp_path / "a", PAIRS)
    prepare(config)
    [tokens] = (tmp_path / "cache").rglob("target.tokens")
    tokens.write_bytes(b"cut.")
    assert stored_pairs(prepare(config)) == PAIRS


def test_an_entry_is_built_once_by_many_and_not_at_all_by_a_failure():
    builds = []

    def build(folder):
        (folder / "file").write_text("whole")
        builds.append(folder)
        if len(builds) == 1:
            raise RuntimeError

    with pytest.raises(RuntimeError):
        cached("kind", "key", build)
    with ThreadPoolExecutor(8) as pool:
        folders = set(pool.map(lambda _: cached("kind", "key", build), range(8)))
    assert len(builds) == 2 and [(f / "file").read_text() for f in folders] == ["whole"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_length": 2}, "no pair of .* is within data.max_length=2"),
        ({"max_words": 2}, "no pair of .* and data.max_words=2"),
        ({"concatenate": 2}, "data.test needs at least two"),
        ({"train": ""}, "no training data"),
        ({"dev": "nowhere"}, "cannot find the corpus 'nowhere'"),
        ({"target_lang": "fr"}, r"found .*a\.en, but not .*a\.fr"),
        ({"target_lang": "en"}, "both choose"),
        ({"test": "toy:tset"}, "Did you mean 'test'"),
    ],
)
def test_bad_data_settings_are_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        prepare(replace(write(tmp_path / "a", PAIRS), **changes))


@pytest.mark.parametrize("kind", ["sgm", "xml", "plain"])
def test_a_test_sets_documents_are_kept(tmp_path, kind):
    def segments(side, part):
        return "".join(f'<seg id="{n}">{pair[side]}</seg>\n' for n, pair in enumerate(part, 1))

    parts, config = {"1": PAIRS[:3], "2": PAIRS[3:8]}, write(tmp_path / "a", PAIRS)
    test = tmp_path / {"sgm": "t", "xml": "t.xml", "plain": "a"}[kind]
    for side, language in enumerate(["en", "de"]):
        docs = (f'<doc docid="{n}">\n{segments(side, part)}</doc>\n' for n, part in parts.items())
        (tmp_path / f"t.{language}.sgm").write_text("".join(docs))
    if kind == "xml":
        both = '<doc><src lang="en">{}</src><ref lang="de">{}</ref></doc>'
        docs = (both.format(segments(0, part), segments(1, part)) for part in parts.values())
        test.write_text(f"<dataset>{''.join(docs)}</dataset>")
    data = prepare(replace(config, test=str(test), concatenate=2))
    expected = {"test": list("11122222"), "concatenated": list("1122")}
    assert data.documents == ({} if kind == "plain" else expected)
