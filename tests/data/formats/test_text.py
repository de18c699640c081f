"""From bytes to lines: compression, encodings, Unicode forms and archives."""

import bz2
import gzip
import io
import json
import shutil
import sys
import unicodedata

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from locant.config.schema import DataConfig
from locant.data import documents
from locant.data.corpus import Pair, open_corpus
from locant.data.formats import text
from locant.data.formats.text import STDIN, lines
from locant.errors import InputError
from locant.tasks.classification import task as labelled
from locant.tasks.images import task as images
from locant.tasks.summarisation import data as summaries

WORDS = "Café 한글 が"


def pairs(path):
    return list(open_corpus(str(path), "en", "de"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text("aé\u0a0a\U0001f600 ", max_size=5), max_size=5),
    st.integers(1, 8),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_lines_do_not_depend_on_where_chunks_end(tmp_path, monkeypatch, wanted, size, encoding):
    monkeypatch.setattr(text, "_CHUNK_BYTES", size)
    (path := tmp_path / "a").write_bytes("".join(f"{x}\r\n" for x in wanted).encode(encoding))
    assert list(lines(path)) == wanted


def test_a_line_may_be_as_long_as_the_caller_allows(tmp_path):
    (path := tmp_path / "one line").write_text(line := " ebb and flow" * 200_000)
    assert list(lines(path, longest=len(line))) == [line]
    with pytest.raises(InputError, match="line 1: longer"):
        list(lines(path, longest=len(line) - 1))


@pytest.mark.parametrize("name", ["c.tsv", "c.tsv.gz", "c.tsv.bz2"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress])
def test_content_and_not_the_name_decides_the_compression(tmp_path, name, compress):
    (tmp_path / name).write_bytes(compress(b"a\tb\n") + compress(b"c\td\n"))
    assert pairs(tmp_path / name) == [("a", "b"), ("c", "d")]


def test_standard_input_is_decompressed_composed_and_left_open(monkeypatch):
    content = gzip.compress(unicodedata.normalize("NFD", WORDS).encode("utf-16"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
    assert list(lines(STDIN)) == [WORDS] and not sys.stdin.closed


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_other_encodings_are_refused(tmp_path, encoding):
    (path := tmp_path / "a").write_bytes("Café\n".encode(encoding))
    with pytest.raises(InputError, match=r"line 1: .*as UTF-8"):
        list(lines(path))


@pytest.mark.parametrize("kind", ["tar", "gztar", "bztar", "xztar", "zip"])
def test_an_archive_is_refused_as_one(tmp_path, kind):
    (folder := tmp_path / "corpus").mkdir()
    (folder / "c.tsv").write_text("a\tb\n")
    path = shutil.make_archive(str(folder), kind, folder)
    tasks = [lambda p, t=task: t.read(p, DataConfig()) for task in (documents, labelled, summaries)]
    for read in (pairs, images.read, *tasks):
        with pytest.raises(InputError, match=r"archive.* Unpack"):
            read(path)


RECORD = {"en": WORDS, "de": WORDS, "text": WORDS, "label": WORDS}
RECORD |= {"source": [WORDS], "target": WORDS, "title": WORDS}
ESCAPED = {form: json.dumps(unicodedata.normalize(form, WORDS)) for form in ("NFC", "NFD")}
WMT = '<d><doc><src lang="en"><seg>{0}</seg></src><ref lang="de"><seg>{0}</seg></ref></doc></d>'


@pytest.mark.parametrize(
    ("task", "name", "content"),
    [
        (None, "c.tsv", f"{WORDS}\t{WORDS}"),
        (None, "c.csv", f"{WORDS},{WORDS}"),
        (None, "c.xml", WMT.format(WORDS)),
        *((task, "c.jsonl", json.dumps(RECORD)) for task in (None, documents, labelled, summaries)),
        (documents, "c.txt", WORDS),
        (labelled, "c.tsv", f"text\tlabel\n{WORDS}\t{WORDS}"),
    ],
)
def test_decomposed_text_is_read_as_composed(tmp_path, task, name, content):
    def read(content):
        (path := tmp_path / name).write_text(content)
        return task.read(str(path), DataConfig()) if task else pairs(path)

    decomposed = unicodedata.normalize("NFD", content).replace(ESCAPED["NFC"], ESCAPED["NFD"])
    assert decomposed != content
    assert read(decomposed) == read(content)
    assert WORDS in read(decomposed)[0].source


def test_composing_never_changes_a_files_syntax(tmp_path):
    (path := tmp_path / "c.csv").write_text("en;de\nΠού\u037e;Wo?\n")
    assert pairs(path) == [("Πού;", "Wo?")]
    (path := tmp_path / "c.jsonl").write_text('{"en": "a\\n\u0303", "de": "b"}')
    assert pairs(path) == [("a \u0303", "b")]


@pytest.mark.parametrize("start", [b"7z\xbc\xaf\x27\x1c\x00\x04", b"Rar!\x1a\x07\x01\x00"])
def test_other_archives_are_refused_as_such(tmp_path, start):
    (path := tmp_path / "corpus").write_bytes(start + bytes(50))
    with pytest.raises(InputError, match=r"archive.* Unpack"):
        pairs(path)


def test_xml_and_a_json_document_may_be_on_one_very_long_line(tmp_path):
    long = "ebb and flow " * 200_000
    (path := tmp_path / "c.xml").write_text(WMT.format(long))
    assert pairs(path) == [(long.strip(), long.strip())]
    (path := tmp_path / "c.jsonl").write_text(json.dumps({"text": long}))
    assert list(map(documents.text, documents.read(str(path), DataConfig()))) == [long]


def test_a_document_that_an_older_run_stored_decomposed_is_composed():
    stored = json.dumps(unicodedata.normalize("NFD", WORDS), ensure_ascii=False)
    assert documents.text(Pair(stored, "")) == WORDS
