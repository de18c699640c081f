import pytest

from locant.config.load import resolve
from locant.data.corpora import sources
from locant.data.corpus import open_corpus
from locant.errors import InputError
from locant.system.files import file_hash
from locant.tasks.translation.data import prepare


def read(tmp_path, monkeypatch, content):
    monkeypatch.setenv("LOCANT_DATA", str(tmp_path))
    (tmp_path / "scan").mkdir()
    (tmp_path / "scan" / "tasks_test_length.txt").write_bytes(content)
    return list(open_corpus("scan:length_test", "en", "de"))


def test_a_line_holds_both_sides(tmp_path, monkeypatch):
    content = b"IN: walk twice OUT: I_WALK  I_WALK\r\n\nIN: run\tOUT: I_RUN"
    assert read(tmp_path, monkeypatch, content) == [
        ("walk twice", "I_WALK I_WALK"),
        ("run", "I_RUN"),
    ]


@pytest.mark.parametrize("line", [b"IN: run", b"IN: run OUT:", b"IN: a OUT: B IN: c OUT: D"])
def test_any_other_line_is_refused(tmp_path, monkeypatch, line):
    with pytest.raises(InputError, match=r"length\.txt, line 2: expected 'IN: command OUT:"):
        read(tmp_path, monkeypatch, b"IN: run OUT: I_RUN\n" + line)


def test_an_unknown_split_is_refused():
    with pytest.raises(InputError, match="Did you mean 'length_test'"):
        open_corpus("scan:lenght_test", "en", "de")


def test_the_checksums_are_the_real_files(real_data):
    assert {
        name: file_hash(real_data(f"scan/{name}")) for name in sources.SCAN_SHA256
    } == sources.SCAN_SHA256


def test_the_config_loses_no_pair_splits_no_word_and_cuts_no_answer(real_data):
    real_data("scan")
    config = resolve("scan_length")
    data = prepare(config.data)
    assert data.summary["train"]["dropped"] == {"held_out": 849}
    assert [counts["pairs"] for counts in data.summary.values()] == [16_141, 849, 3920]
    assert not set(data.texts["dev"]) & set(data.texts["test"])
    for text in (text for pair in data.texts["test"] for text in pair):
        ids = data.vocabulary.encode(text)
        assert data.vocabulary.decode(ids) == text
        assert len(text.split()) + 1 == len(ids) <= config.decode.max_output_extra
