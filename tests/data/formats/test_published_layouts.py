"""Corpora in the layouts in which they are published give the pairs of a clean file."""

import gzip
import io
import json
import zipfile

import pytest

from locant.config.schema import DataConfig
from locant.data import documents
from locant.data.corpus import open_corpus
from locant.data.formats import records
from locant.data.formats.files import read_parallel
from locant.data.formats.sides import Side
from locant.errors import InputError
from locant.tasks.classification import task as labelled
from locant.tasks.summarisation import data as summaries

PAIRS = [("The tide is out.", "Es ist Ebbe."), ('Say "when".', 'Sag "stopp".')]
(TIDE, EBBE), (WHEN, STOPP) = PAIRS


def read(folder, files, name=None, languages=("en", "de")):
    for file, content in files.items():
        (folder / file).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(open_corpus(str(folder / (name or file)), *languages))


def quoted(*rows):
    cells = ([cell.replace('"', '""') for cell in row] for row in rows)
    return "".join('"' + '"\t"'.join(row) + '"\n' for row in cells)


def tmx(*units):
    def variants(unit):
        return "".join(f'<tuv xml:lang="{code}"><seg>{unit[code]}</seg></tuv>\n' for code in unit)

    body = "".join(f"<tu><note>checked</note>{variants(unit)}</tu>\n" for unit in units)
    return f'<?xml version="1.0"?>\n<!DOCTYPE tmx SYSTEM "t.dtd">\n<tmx><body>{body}</body></tmx>'


TURNED = [pair[::-1] for pair in PAIRS]
MEMORY = tmx(
    {"de-DE": EBBE, "EN-GB": "The <bpt>&lt;b></bpt><hi>tide</hi><ept>&lt;/b></ept> is out."},
    {"en": WHEN, "fr": "Dis stop.", "de": STOPP},
)
ARRAY = [{"de": target, "en": source} for source, target in PAIRS]
LAYOUTS = {
    "quoted.tsv": quoted(("de", "en"), *TURNED),
    "quoted without a header.tsv": quoted(*PAIRS),
    "quoted but for numbers.tsv": quoted(("id", "de", "en"))
    + "".join(f"7\t{quoted(pair)}" for pair in TURNED),
    "flores.tsv": f"deu_Latn\teng_Latn\n{EBBE}\t{TIDE}\n{STOPP}\t{WHEN}\n",
    "licensed.txt": "".join(f"{s}\t{t}\tCC-BY 2.0 (France) #1 & #2\n" for s, t in PAIRS),
    "numbered.tsv": "".join(f"12\t{s}\t345\t{t}\n" for s, t in PAIRS),
    "memory.tmx": MEMORY,
    "MEMORY.TMX.GZ": gzip.compress(MEMORY.encode("utf-16")),
    "memory.xml": MEMORY,
    "indented.json": json.dumps(ARRAY, indent=2),
    "ONE LINE.JSON": "\ufeff" + json.dumps([{"translation": record} for record in ARRAY]),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_the_clean_pairs(name, tmp_path):
    assert read(tmp_path, {name: LAYOUTS[name]}) == PAIRS


def test_dialogue_in_quotes_keeps_them(tmp_path):
    pairs = [('"Halt!"', '"Stopp!"'), ("He stood.", "Er stand.")]
    assert read(tmp_path, {"c.tsv": "".join(f"{s}\t{t}\n" for s, t in pairs)}) == pairs


def test_a_unit_that_lacks_a_language_has_a_blank_side(tmp_path):
    memory = tmx({"en": TIDE, "fr": "Marée basse."}, {"en": WHEN, "de": STOPP})
    assert read(tmp_path, {"c.tmx": memory}) == [(TIDE, ""), (WHEN, STOPP)]


@pytest.mark.parametrize("first", ["<url>http://talks.test/1</url>", '<doc docid="1" genre="x">'])
def test_the_tags_of_talks_are_no_pairs(first, tmp_path, capsys):
    def talks(one, other, credit=""):
        tags = f"{first}\n<talkid>1</talkid>\n<title>Tides</title>\n"
        return f"{tags}{one}\n{credit}{tags}{other}\n"

    files = {"t.en": talks(TIDE, WHEN), "t.de": talks(EBBE, STOPP, '<translator href="">\n')}
    assert read(tmp_path, files, "t") == PAIRS
    assert "t.de: read as IWSLT's talks, without its 7 lines of tags" in capsys.readouterr().err
    for text in ("<title>Home</title>", "<url> is where I read it"):
        assert read(tmp_path, dict.fromkeys(("p.en", "p.de"), f"{text}\n"), "p") == [(text, text)]


def test_iwslts_xml_has_a_file_for_each_language(tmp_path):
    def talk(root, *texts, first=1):
        segments = "".join(f'<seg id="{n}"> {t} </seg>\n' for n, t in enumerate(texts, first))
        body = f'<doc docid="4">\n<title>Tides</title>\n{segments}</doc>'
        return f'<?xml version="1.0"?>\n<mteval>\n<{root}>\n{body}\n</{root}>\n</mteval>\n'

    files = {"d.en.xml": talk("srcset", TIDE, WHEN), "d.de.xml": talk("refset", EBBE, STOPP)}
    assert read(tmp_path, files, "d") == PAIRS
    with pytest.raises(InputError, match="holds one language"):
        read(tmp_path, files, "d.de.xml")
    with pytest.raises(InputError, match="segment 2 of '4' stands where"):
        read(tmp_path, {"d.de.xml": talk("refset", EBBE, STOPP, first=2)}, "d")


def zipped():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("sheet.xml", "a")
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("c.xliff", "<xliff>\n\t<unit>a</unit>\n</xliff>\n", r"in no format .* reads \.tsv,"),
        ("c.po", 'msgid "a"\nmsgstr "b"\n', "in no format that holds sentence pairs"),
        ("c.xlsx", zipped(), "a zip archive or a spreadsheet"),
        ("c.tsv", "7\ta\tb\n8\tc\td\n", "line 1: 3 tab-separated fields, but expected 2"),
        ("c.tmx", tmx({"en": "a", "fr": "b"}), "one of de, .*but the names are en, fr"),
        ("c.tmx", tmx({"en-GB": "a", "en-US": "b"}), "line 3: two columns are named 'en'"),
        ("c.json", '[{"en": "a", "de": "b"}, {"en": "a"}]', "record 2: the target needs"),
        ("c.json", '[\n{"en": "a", "de": "b"},\n{"en" "a"}]', "line 3: not one JSON array"),
        ("c.json", "[\n" + "{},\n" * 99, "limit of 100 characters. Save it as JSON Lines"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named_for_what_it_is(name, content, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_ARRAY_CHARACTERS", 100)
    with pytest.raises(InputError, match=cause):
        read(tmp_path, {name: content})


def test_endings_in_capitals_still_show_swapped_sides(tmp_path):
    with pytest.raises(InputError, match="in the order de,en"):
        read(tmp_path, {"c.DE": EBBE, "c.EN": TIDE}, f"c.DE,{tmp_path}/c.EN")


@pytest.mark.parametrize("task", [documents, labelled, summaries])
def test_every_task_reads_an_array_as_it_reads_json_lines(task, tmp_path):
    texts = ["Long ago. " * 30_000, "b" * 300_000]  # together, over the limit on a line
    rows = [{"text": text, "label": "x", "source": [text], "target": "y"} for text in texts]
    (tmp_path / "A.JSON").write_text(json.dumps(rows))
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    array, lines = (task.read(str(tmp_path / name), DataConfig()) for name in ("A.JSON", "a.jsonl"))
    assert array == lines and len(array) == 2


def test_labelled_texts_may_be_quoted_too(tmp_path):
    (path := tmp_path / "a.tsv").write_text(quoted(("Label", "Text"), ("yes", WHEN)))
    assert labelled.read(str(path), DataConfig()) == [(WHEN, "yes")]


@pytest.mark.parametrize("line", [b"A line.\n", b"\n", b"a" * 500_000 + b"\n"], ids=len)
def test_a_far_longer_file_is_not_read_to_its_end(line, tmp_path):
    (tmp_path / "a").write_text("a\nb\n")
    # The damaged end would give another message.
    content = gzip.compress(b"x\ny\n" + line * min(200_000, 20_000_000 // len(line)), 1)[:-9]
    (tmp_path / "b.gz").write_bytes(content)
    with pytest.raises(InputError, match=r"a has 2 lines, but .*b\.gz has at least"):
        list(read_parallel([tmp_path / "a", tmp_path / "b.gz"], [Side("source"), Side("target")]))
