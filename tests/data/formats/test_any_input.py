"""Whatever a file holds, each reader gives a result or a LocantError."""

import gzip
import io
import json
import lzma
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from locant.config.schema import DataConfig
from locant.data import documents
from locant.data.corpora import sources
from locant.data.corpus import open_corpus
from locant.data.formats.files import read_parallel
from locant.data.formats.sides import Side
from locant.data.formats.treebank import read_trees
from locant.errors import LocantError
from locant.tasks.classification import task as labelled
from locant.tasks.images import task as images
from locant.tasks.summarisation import data as summaries


def pairs(path):
    return list(open_corpus(str(path), "en", "de"))


def scored(path):
    return list(read_parallel([path, path], [Side("hypothesis", "de"), Side("target", "de")]))


def references(path):
    return list(read_parallel([path, path], [Side("target", "de")] * 2))


def of_task(task, **keys):
    return lambda path: task.read(str(path), DataConfig(**keys))


def parquet():
    import pyarrow.parquet

    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"en": ["a", "b"], "de": ["x", "y"]}), content)
    return content.getvalue()


def picture(kind):
    content = io.BytesIO()
    pytest.importorskip("PIL.Image").new("RGB", (3, 2), "red").save(content, kind)
    return content.getvalue()


RECORD = {"en": "a", "de": "b", "text": "c", "label": 1, "source": ["d", "e"], "target": "f"}
LINES, ARRAY = f"{json.dumps(RECORD)}\n" * 2, json.dumps([RECORD] * 2, indent=1)
WMT = '<d><doc>\n<src lang="en"><seg id="1">a</seg></src>\n<ref lang="de"><seg id="1">b</seg></ref>'
TMX = '<tmx><tu>\n<tuv xml:lang="en"><seg>a<ph>b</ph></seg></tuv>\n<tuv xml:lang="de"><seg>c</seg>'
SGML = '<refset><doc docid="a">\n<seg id="1">a &amp; &#228;</seg>\n</doc></refset>\n'
CONLLU = (
    "1-2\tzum\t_\t_\t_\t_\t_\t_\t_\t_\n1\tzu\t_\t_\t_\ta=b\t2\tcase\t2:case\t_\n"
    "2\tdem\t_\t_\t_\t_\t0\troot\t_\tSpaceAfter=No\n\n"
    "# text = a\n1\ta\t_\t_\t_\t_\t0\troot\t_\t_\n"
)
# Each reader, with a file's name and a sound content to damage.
READERS = {
    "plain": (scored, "c.de", "a b\n\nc\n"),
    "gzip": (scored, "c.de.gz", gzip.compress(b"a b\nc\n", mtime=0)),
    "xz": (scored, "c.de.xz", lzma.compress(b"a b\nc\n")),
    "utf-16": (pairs, "c.json", ARRAY.encode("utf-16")),
    "talks": (scored, "c.de", "<url>a</url>\n<title>b</title>\nc\n"),
    "tsv": (pairs, "c.tsv", "A title\nen\tde\na\tb\n"),
    "quoted tsv": (pairs, "c.tsv", '"en"\t"de"\n"a"\t"b ""c"""\n'),
    "tatoeba": (pairs, "c.txt", "a\tb\tCC-BY 2.0\nc\td\tCC-BY 2.0\n"),
    "csv": (pairs, "c.csv", 'en;de\n"a\nb";c\n'),
    "one column": (scored, "c.csv", "a,b\nc,d\n"),
    "json lines": (pairs, "c.jsonl", LINES),
    "json array": (pairs, "c.json", ARRAY),
    "parquet": (pairs, "c.parquet", parquet),
    "wmt xml": (pairs, "c.xml", f"{WMT}</doc></d>\n"),
    "tmx": (pairs, "c.tmx", f"{TMX}</tuv></tu></tmx>\n"),
    "sgml": (references, "c.sgm", SGML),
    "iwslt xml": (references, "c.xml", SGML),
    "conllu": (references, "c.conllu", CONLLU),
    "trees": (lambda path: list(read_trees(path)), "c.conllu", CONLLU),
    "scan": (lambda path: list(sources.read_scan(path)), "c.txt", "IN: jump OUT: I_JUMP\n"),
    "prose": (of_task(documents), "c.txt", "a\nb\n\nc<|endoftext|>d\n"),
    "wikitext": (of_task(documents), "c.raw", " = A = \n\n b \n\n = C = \n\n d \n"),
    "json documents": (of_task(documents), "c.json", ARRAY),
    "summaries": (of_task(summaries), "c.jsonl", LINES),
    "json labels": (of_task(labelled), "c.jsonl", LINES),
    "json values": (of_task(labelled, regression=True), "c.json", ARRAY),
    "labelled table": (of_task(labelled), "c.csv", 'text,text_pair,label\n"a",b,c\n'),
    "glue": (of_task(labelled, glue="stsb"), "c.tsv", "sentence1\tsentence2\tscore\na\tb\t1.5\n"),
    "png": (lambda path: images.read(str(path.parents[1])), "c.png", lambda: picture("PNG")),
    "jpeg": (lambda path: images.read(str(path.parents[1])), "c.jpg", lambda: picture("JPEG")),
}
SYNTAX = [
    *"\n\r\t\0 \"',;:[]{}<>&#=_-.|\\019\xb2\u0663\ufeff\x85",
    *["null", "true", "NaN", "1e999", "9" * 5000, "[]", "{}", "[[", '""', "\\ud800", "\n\n"],
    *["<seg>", "</seg>", "<tu>", "</tu>", "<doc>", "</doc>", "&#0;", "&#xD800;", "<!--", "1.1"],
]
PIECES = st.sampled_from([text.encode() for text in SYNTAX]) | st.binary(max_size=3)


@st.composite
def damaged(draw, content):
    """The content with a few stretches replaced, by syntax of any format or by any bytes."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.sampled_from(range(len(content) + 1)))
        end = start + draw(st.sampled_from([0, 0, 1, 1, 2, 3, 8, len(content)]))
        content = content[:start] + draw(PIECES) + content[end:]
    return content


@pytest.mark.parametrize("reader", READERS)
def test_a_damaged_file_gives_a_result_or_a_message(reader, tmp_path):
    read, name, sound = READERS[reader]
    sound = sound() if callable(sound) else sound
    sound = sound.encode() if isinstance(sound, str) else sound
    (path := tmp_path / "class" / name).parent.mkdir()
    path.write_bytes(sound)
    assert len(read(path))

    @settings(max_examples=100, suppress_health_check=[HealthCheck.too_slow])
    @given(damaged(sound) | st.binary(max_size=20))
    def check(content):
        path.write_bytes(content)
        with suppress(LocantError):
            read(path)

    check()


@pytest.mark.parametrize("reader", ["conllu", "trees"])
def test_what_the_conllu_library_trips_over(reader, tmp_path):
    read, name, sound = READERS[reader]
    (path := tmp_path / name).write_text(sound.replace("SpaceAfter=No", "").replace("_\n1", "\n1"))
    assert len(read(path)) == 2
    path.write_text(sound.replace("1-2", "1-" + "9" * 5000))
    with pytest.raises(LocantError, match="line 1: broken sentence"):
        read(path)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("en"), inner),
    max_leaves=4,
)
FIELDS = st.sampled_from([*RECORD, "title", "translation", "text_pair", "TEXT"])


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(FIELDS, VALUES, min_size=1, max_size=2), st.sampled_from(["{}", "[{}]"]))
def test_a_field_of_any_type_gives_a_result_or_a_message(tmp_path, fields, layout):
    (path := tmp_path / "c.json").write_text(layout.format(json.dumps(RECORD | fields)))
    for read, name, _ in READERS.values():
        if ".json" in name:
            with suppress(LocantError):
                assert len(read(path)) == 1
