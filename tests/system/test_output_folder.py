"""A command that writes into a folder replaces only its own, unedited files."""

import json

import pytest

from locant.system import output_folder
from locant.system.files import file_hash
from locant.system.output_folder import RECORD, write_outputs


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != RECORD)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_earlier_output_is_replaced_or_removed(tmp_path):
    write_outputs(tmp_path, "report", {"tables/a.tex": b"1", "tables/b.tex": b"1"})
    write_outputs(tmp_path, "inspect", {"tables/c.tex": b"1"})
    write_outputs(tmp_path, "report", {"tables/a.tex": b"2"})
    assert contents(tmp_path) == {"tables/a.tex": b"2", "tables/c.tex": b"1"}


def test_a_clash_keeps_both_files_until_the_name_is_free(tmp_path):
    (tmp_path / "a.tex").write_bytes(b"mine")
    for version in (b"1", b"2"):
        paths = write_outputs(tmp_path, "report", {"a.tex": version})
        assert paths == {"a.tex": tmp_path / "a.locant.tex"}
        assert contents(tmp_path) == {"a.tex": b"mine", "a.locant.tex": version}
    (tmp_path / "a.tex").unlink()
    write_outputs(tmp_path, "report", {"a.tex": b"3"})
    assert contents(tmp_path) == {"a.tex": b"3"}


def test_edited_files_and_links_are_kept(tmp_path):
    write_outputs(tmp_path, "report", {"a.tex": b"1", "b.tex": b"1", "c.tex": b"1"})
    for name in ("a.tex", "b.tex"):
        (tmp_path / name).write_bytes(b"edited")
    (tmp_path / "c.tex").unlink()
    (tmp_path / "c.tex").symlink_to("nowhere")
    write_outputs(tmp_path, "report", {"a.tex": b"2", "c.tex": b"2"})
    assert (tmp_path / "c.tex").is_symlink()
    assert contents(tmp_path) == {
        "a.tex": b"edited",
        "b.tex": b"edited",
        "a.locant.tex": b"2",
        "c.locant.tex": b"2",
    }


def test_output_of_a_release_without_a_record_is_backed_up_once(tmp_path):
    for name in ("page.html", "stale.csv", "notes.txt"):
        (tmp_path / name).write_bytes(b"old")
    for version in (b"1", b"2"):
        write_outputs(tmp_path, "report", {"page.html": version}, ["page.html", "*.csv"])
    assert contents(tmp_path) == {
        "page.html": b"2",
        "notes.txt": b"old",
        "earlier-output/page.html": b"old",
        "earlier-output/stale.csv": b"old",
    }


def test_an_interrupted_write_leaves_no_file_that_looks_edited(tmp_path, monkeypatch):
    write_outputs(tmp_path, "report", {"a": b"1", "b": b"1"})

    def write_then_stop(path, content):
        path.write_bytes(content)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(output_folder, "write_bytes", write_then_stop)
        write_outputs(tmp_path, "report", {"a": b"2", "b": b"2"})
    write_outputs(tmp_path, "report", {"a": b"3", "b": b"3"})
    assert contents(tmp_path) == {"a": b"3", "b": b"3"}


def test_a_record_removes_nothing_outside_its_folder(tmp_path):
    (outside := tmp_path / "outside").write_bytes(b"mine")
    (folder := tmp_path / "out").mkdir()
    (folder / RECORD).write_text(json.dumps({"report": {"../outside": [file_hash(outside)]}}))
    write_outputs(folder, "report", {"a": b"1"})
    assert outside.read_bytes() == b"mine"
