"""Every format, as people save it, gives the same pairs or a message."""

import csv
import gzip
import io
import json
import lzma
import tracemalloc
from xml.sax.saxutils import escape

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from locant.data.corpus import open_corpus
from locant.data.formats.files import read_sentences
from locant.data.formats.sides import Side
from locant.errors import InputError

PAIRS = [
    ("A dog, or two; <b> & co.", "Ein Hund, oder zwei; <b> & Co."),
    ('"Open quote', "Größe\u0085und\u2028mehr"),
    ("last", "zuletzt"),
]


def as_csv(pairs, **options):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **options).writerows(pairs)
    return text.getvalue()


def as_xml(pairs):
    def side(tag, language, i):
        segments = (f'<seg id="{n}">{escape(pair[i])}</seg>\n' for n, pair in enumerate(pairs))
        return f'<{tag} lang="{language}"><p>\n{"".join(segments)}</p></{tag}>\n'

    both = side("src", "en", 0) + side("ref", "de", 1)
    return f"<?xml version='1.0' encoding='utf-8'?>\n<dataset><doc>\n{both}</doc></dataset>\n"


def paired(ending, template, convert=str):
    return lambda pairs: {
        f"c.{language}{ending}": "".join(template.format(convert(pair[i])) for pair in pairs)
        for i, language in enumerate(("en", "de"))
    }


def json_lines(wrap):
    return lambda pairs: {
        "c.jsonl": "".join(json.dumps(wrap(*pair), ensure_ascii=False) + "\n" for pair in pairs)
    }


FORMATS = {
    "paired": paired("", "{}\n"),
    "sgml": paired(".sgm", '<p>\n  <seg id="1">{}</seg>\n', escape),
    "conllu": paired(".conllu", "# text = {}\n1\tx\t_\t_\t_\t_\t0\troot\t_\t_\n\n"),
    "tsv": lambda pairs: {"c.tsv": "".join(f"{s}\t{t}\n" for s, t in pairs)},
    "tsv with header": lambda pairs: {
        "c.tsv": "My corpus\n\nID\tDE\tEN\n" + "".join(f"7\t{t}\t{s}\n" for s, t in pairs)
    },
    "csv": lambda pairs: {"c.csv": as_csv([("Source", "Target"), *pairs])},
    "csv with semicolons": lambda pairs: {
        "c.csv": "Title;\n" + as_csv([("English", "German"), *pairs], delimiter=";")
    },
    "jsonl": json_lines(lambda s, t: {"source": "web", "DE": t, "en": s}),
    "nested jsonl": json_lines(lambda s, t: {"id": 1, "translation": {"de": t, "en": s}}),
    "xml": lambda pairs: {"c.xml": as_xml(pairs)},
}
SAVED_AS = {
    "clean": lambda name, text: (name, text.encode()),
    "crlf": lambda name, text: (name, text.replace("\n", "\r\n").encode()),
    "bom": lambda name, text: (name, text.encode("utf-8-sig")),
    "utf-16": lambda name, text: (name, text.encode("utf-16")),
    "utf-16 big-endian": lambda name, text: (name, f"\ufeff{text}".encode("utf-16-be")),
    "no final newline": lambda name, text: (name, text.rstrip("\n").encode()),
    "blank lines at the end": lambda name, text: (name, (text + "\n \n" * len(name)).encode()),
    "trailing spaces": lambda name, text: (name, text.replace("\n", "  \n").encode()),
    "upper-case extension": lambda name, text: ("c" + name[1:].upper(), text.encode()),
    "gzip": lambda name, text: (f"{name}.gz", gzip.compress(text.encode())),
    "xz": lambda name, text: (f"{name}.xz", lzma.compress(text.encode())),
}


def read(folder, files, languages=("en", "de")):
    folder = folder / "with spaces"
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(open_corpus(str(folder / ("c" if len(files) == 2 else name)), *languages))


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_however_saved(tmp_path, kind, saved_as):
    files = dict(SAVED_AS[saved_as](*file) for file in FORMATS[kind](PAIRS).items())
    assert read(tmp_path, files) == PAIRS


@pytest.mark.parametrize("kind", ["paired", "tsv with header", "csv", "jsonl", "sgml"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_nothing_inside_a_sentence_splits_it(tmp_path, kind, data):
    awkward = "ab \"',;\\&<\r\f\v\x1c\x85\u2028\u2029" + "\t" * ("tsv" not in kind)
    sentence = st.text(awkward, max_size=8).map(str.strip).filter(bool)
    pairs = data.draw(st.lists(st.tuples(sentence, sentence), min_size=1, max_size=5))
    assert read(tmp_path, FORMATS[kind](pairs)) == pairs


@pytest.mark.parametrize("kind", ["paired", "tsv with header", "nested jsonl", "xml"])
def test_languages_decide_the_direction(tmp_path, kind):
    assert read(tmp_path, FORMATS[kind](PAIRS), ("de", "en")) == [pair[::-1] for pair in PAIRS]


@pytest.mark.parametrize("nested", [False, True])
def test_parquet(tmp_path, nested):
    rows = [{"de": target, "en": source} for source, target in PAIRS]
    content = io.BytesIO()
    table = pyarrow.Table.from_pylist([{"translation": row} for row in rows] if nested else rows)
    pyarrow.parquet.write_table(table, content)
    assert read(tmp_path, {"c.parquet": content.getvalue()}) == PAIRS
    with pytest.raises(InputError, match="not a whole Parquet file"):
        read(tmp_path, {"c.parquet": content.getvalue()[:-20]})


def test_only_a_recognised_header_is_skipped_and_that_is_reported(tmp_path, capsys):
    assert read(tmp_path, {"a.tsv": "left\tright\na\tb\n"}) == [("left", "right"), ("a", "b")]
    assert read(tmp_path, {"b.csv": "a, b;c\nd;e\n"}) == [("a, b", "c"), ("d", "e")]
    assert not capsys.readouterr().err
    assert read(tmp_path, {"c.tsv": "src\ttgt\na\tb\n"}) == [("a", "b")]
    assert "read line 1 as a header" in capsys.readouterr().err


def test_small_oddities(tmp_path):
    assert read(tmp_path, {"c.tsv": "de_DE\ten-US\nx\ta\n"}) == [("a", "x")]
    assert read(tmp_path, {"c.csv": 'en , de\n "a, ""b"" , c" , "x" \n'}) == [('a, "b" , c', "x")]
    segment = "<seg>It&#39;s &amp;lt; R&D &copy;</seg>\n"
    assert (
        read(tmp_path, {"c.en.sgm": segment, "c.de.sgm": segment})[0][0] == "It's &lt; R&D &copy;"
    )


@pytest.mark.parametrize("kind", ["paired", "tsv with header", "nested jsonl", "xml"])
def test_one_text_is_never_both_sides(tmp_path, kind):
    with pytest.raises(InputError, match="both"):
        read(tmp_path, FORMATS[kind](PAIRS), ("de", "de"))


def test_blank_lines_inside_keep_their_place(tmp_path):
    expected = [("a", "x"), ("", ""), ("b", ""), ("c", "z")]
    assert read(tmp_path, {"c.en": "a\n\nb\nc\n\n\n", "c.de": "x\n\n\nz"}) == expected
    assert read(tmp_path, {"c.tsv": "a\tx\n\nb\t\nc\tz\n"}) == expected


def test_two_files_by_name_and_one_side_of_a_table(tmp_path):
    for name, text in {"english.txt": "a\n", "german.txt": "x\n", "c.csv": "de,en\nx,a\n"}.items():
        (tmp_path / name).write_text(text)
    both = f"{tmp_path}/english.txt,{tmp_path}/german.txt"
    assert list(open_corpus(both, "en", "de")) == [("a", "x")]
    assert list(read_sentences(tmp_path / "c.csv", Side("source", "en"))) == ["a"]
    with pytest.raises(InputError, match="--target-lang"):
        list(read_sentences(tmp_path / "c.csv", Side("target")))


def test_conllu_without_text_lines_is_spelled_from_its_tokens(tmp_path):
    words = [("1-2", "zum", "_"), ("1", "zu", "_"), ("2", "dem", "_"), ("2.1", "ist", "_")]
    words += [("3", "Haus", "SpaceAfter=No"), ("4", ".", "_")]
    path = tmp_path / "a.conllu"
    path.write_text("".join(f"{i}\t{form}" + "\t_" * 7 + f"\t{misc}\n" for i, form, misc in words))
    assert list(read_sentences(path, Side("source"))) == ["zum Haus."]


WORD = "1\tx\t_\t_\t_\t_\t0\troot\t_\t_\n"
ENTITIES = '<!DOCTYPE d [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]>\n<d>&b;</d>'
BROKEN = [
    ({"c.en": "a\n" * 10, "c.de": "x\n" * 11}, r"c\.en has 10 lines, but .*c\.de has 11"),
    ({"c.en": "a\nb\n\n", "c.de": "x\n\ny\n"}, r"c\.en has 2 lines, but .*c\.de has 3"),
    ({"c.en": "a\nb\nc\n", "c.de": "y\nz\n\n"}, r"c\.de has 2 lines, but .*c\.en has 3"),
    (
        {f"c.{side}.sgm": f'<doc docid="{side}">\n<seg id="1">a</seg>\n' for side in ("en", "de")},
        "line 2: segment 1 of 'de' stands where .* has segment 1 of 'en'",
    ),
    ({"c.en.sgm": "<doc>\n", "c.de.sgm": "<seg>x</seg>\n"}, r"no sentences in .*c\.en\.sgm"),
    ({"c.en": "a\nb\n", "c.de": b"x\nGr\xf6\xdfe\n"}, r"c\.de, line 2: character 3 is not UTF-8"),
    ({"c.en": "a\n", "c.de": "x\n".encode("utf-16-le")}, "line 1: .* not UTF-8"),
    ({"c.en": "a\n", "c.de": "x\n".encode("utf-16")[:-1]}, "UTF-16 text is cut short"),
    ({"c.en": "a\rb\r", "c.de": "x\ry\r"}, "CRs but no LF"),
    ({"c.en": "", "c.de": "\n"}, "no sentences in"),
    ({"c.tsv.gz": gzip.compress(b"a\tb\n" * 99)[:-9]}, r"c\.tsv\.gz is truncated or corrupt"),
    ({"c.tsv.xz": lzma.compress(b"a\tb\n" * 99)[:-9]}, "truncated or corrupt"),
    ({"c.tsv": "a\tb\nc\td\te\n"}, "line 2: 3 tab-separated fields, but expected 2"),
    ({"c.tsv": "a title\nc\td\n"}, "line 1: 1 tab-separated field,"),
    ({"c.tsv": "en\tfr\na\tb\n"}, "line 1: the target needs a column named one of de"),
    ({"c.tsv": "en\tde\tDE\na\tb\tc\n"}, "two columns are named 'de'"),
    ({"c.tsv": "en\tde\n"}, "no sentences in"),
    ({"c.csv": "a,b;c\nd;e,f\n"}, "either ',' or ';'"),
    ({"c.csv": 'en,de\na,b\n"c,d\ne,f\n'}, "line 3: broken CSV"),
    ({"c.jsonl": '{"en": "a", "de": "b"}\n{"en": "a"\n'}, "line 2: not one JSON object"),
    ({"c.jsonl": '{"en": "a", "de": {"b": 1}}\n'}, "line 1: the field 'de' is not text"),
    ({"c.jsonl": '{"en": "a", "de": "\\ud800"}\n'}, "the field 'de' is not text"),
    ({"c.jsonl": '{"en": "a", "de": "b", "de": "c"}\n'}, "same key twice"),
    ({"c.jsonl": "[" * 100_000}, "nested deeper than the limit"),
    ({"c.xml": "<a>" * 100_000}, "nested deeper than the limit"),
    ({"c.xml": ENTITIES}, "line 1: the entity 'a' is refused"),
    ({"c.xml": as_xml(PAIRS)[:-12]}, "broken XML"),
    ({"c.xml": as_xml(PAIRS).replace('id="2"', 'id="9"', 1)}, "different segment ids"),
    ({"c.xml": as_xml(PAIRS).replace('"de"', '"fr"')}, "line 2: the document has no de text"),
    ({"c.en.sgm": "<seg>a\n</seg>\n", "c.de.sgm": "<seg>x</seg>\n"}, "line 1: a <seg> must open"),
    ({"c.en.conllu": WORD * 2, "c.de.conllu": WORD}, "line 2: the word's id is 1, but expected 2"),
    ({"c.en.conllu": "1 x\n", "c.de.conllu": WORD}, "line 1: 1 tab-separated field,"),
]


@pytest.mark.parametrize(("files", "message"), BROKEN, ids=[message for _, message in BROKEN])
def test_what_is_broken_or_ambiguous_gets_a_message(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, files)


def test_an_endless_line_is_refused_in_little_memory(tmp_path):
    bomb = gzip.compress(b"a" * 10_000_000) * 100
    tracemalloc.start()
    with pytest.raises(InputError, match="line 1: longer than the limit"):
        read(tmp_path, {"c.tsv.gz": bomb})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20_000_000
