"""data.columns picks a table's sides, and JSON fields may hold numbers and lists."""

import csv
import io
import json
from decimal import Decimal

import pyarrow.parquet
import pytest

from locant.config.load import resolve
from locant.config.schema import DataConfig
from locant.data.corpus import open_corpus
from locant.data.formats.records import accepted_answers
from locant.errors import InputError
from locant.runs.migrations import migrated_settings

PAIRS = [("The ferry is late.", "Die Fähre hat Verspätung."), ("Wait here.", "Warte hier.")]


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(open_corpus(str(tmp_path / name), "en", "de", **options))

    return read


def table(row, header=""):
    return header + "".join(row.format(en=en, de=de) for en, de in PAIRS)


SCORED = "1.07\t{de}\t{en}\n"


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("c.tsv", table(SCORED), "3,2"),
        ("c.tsv", table(SCORED, "margin\tleft\tright\n"), "3, 2"),
        ("c.tsv", table(SCORED, "margin\tde\ten\n"), "3,2"),
        ("c.tsv", table(SCORED, "margin\tMy German\tmy english\n"), "My English,my german"),
        ("c.tsv", table(SCORED).replace("1.07", "n/a", 1), "3,2"),
        ("c.tsv", table(SCORED).replace("1.07", "NaN", 1), "3,2"),
        ("c.csv", table("1.07,{de},{en}\n"), "3,2"),
        ("c.csv", table("1,07;{de};{en}\n"), "3,2"),
        ("c.csv", table("{en},{de},0.5\n", "input,output,score\n"), "input,output"),
        ("c.tsv", table("{de}\t{en}\n"), "2,1"),
        ("c.jsonl", table('{{"input": "{en}", "output": "{de}", "de": "x"}}\n'), "input,output"),
        # Dev and test sets that lack the training set's columns
        ("c.tsv", table("{en}\t{de}\n"), "3,2"),
        ("c.tsv", table("{en}\t{de}\n"), "input,output"),
        ("c.csv", table("{de},{en}\n", "de,en\n"), "2,3"),
        ("c.jsonl", table('{{"de": "{de}", "en": "{en}"}}\n'), "2,3"),
    ],
)
def test_columns_name_the_sides(read, name, content, columns):
    assert read(name, content, columns=columns) == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "columns", "cause"),
    [
        ("c.tsv", table(SCORED), "", "line 1: .*data.columns"),
        ("c.csv", table("1,07;{de};{en}\n"), "", "3 ';'-separated .*data.columns"),
        ("c.tsv", table(SCORED), "2,4", "line 1: 3 tab-separated"),
        ("c.tsv", table(SCORED) + "a\tb\n", "3,2", "line 3: 2 tab-separated"),
        ("c.tsv", table(SCORED, "id\tde\ten\n"), "2,3", "column 2 the source"),
        ("c.tsv", table(SCORED, "de\ten\tscore\n"), "2,3", "column 3 the target"),
        ("c.jsonl", '{"prompt": "a", "answer": [[1], [2]]}', "", "a flat list"),
        ("c.tsv", table(SCORED, "id\tde\tinput\n"), "input,outptu", "'outptu'"),
        ("c.jsonl", '{"input": "a", "output": "b"}', "", "data.columns"),
        ("c.jsonl", '{"context": "a", "question": "b", "answer": "c"}', "", "its context"),
    ],
)
def test_columns_that_do_not_fit_are_refused(read, name, content, columns, cause):
    with pytest.raises(InputError, match=cause):
        read(name, content, columns=columns)


@pytest.mark.parametrize("columns", ["2", "0,1", "2,2", "2,02", "a,A", "1,de", "a,", "1,2,3"])
def test_the_key_takes_two_numbers_or_two_names(columns):
    with pytest.raises(InputError, match=r"data\.columns"):
        DataConfig(columns=columns)


def test_a_task_without_pairs_refuses_the_key():
    with pytest.raises(InputError, match=r"data\.columns"):
        resolve("tiny", {"task": "language_model", "data.columns": "2,3"})


def test_other_columns_get_another_cache_key(tmp_path):
    (path := tmp_path / "c.tsv").write_text(table(SCORED))
    options = [{"columns": "2,3"}, {"columns": "3,2"}, {"verbatim": True}, {}]
    options.append({"unquote": False})
    keys = {json.dumps(open_corpus(str(path), "en", "de", **o).fingerprint()) for o in options}
    assert len(keys) == len(options)


@pytest.mark.parametrize("layout", ["{}\n", "[{}]"])
@pytest.mark.parametrize(
    ("written", "answer"),
    [
        *((same, same) for same in ["0", "-7", "2.50", "1E3", "9" * 5000, "true", "false"]),
        ("null", ""),
        ("NaN", ""),
        ("[3, 1.0, 2]", "3 1.0 2"),
        ('["Oslo"]', "Oslo"),
        ("[]", ""),
    ],
    ids=lambda value: value[:12],
)
def test_an_answer_is_spelled_as_in_the_file(read, layout, written, answer):
    content = layout.format(f'{{"question": "Which?", "answer": {written}}}')
    assert read("c.json", content) == read("c.json", content, verbatim=True) == [("Which?", answer)]


def test_parquet_numbers_are_spelled_as_they_were_given(read):
    for value, kind in [(2**60 + 1, None), (0.1, "float32"), (0.1, None), (Decimal("2.50"), None)]:
        content, answers = io.BytesIO(), pyarrow.array([value], kind)
        pyarrow.parquet.write_table(pyarrow.table({"prompt": ["a"], "answer": answers}), content)
        assert read("c.parquet", content.getvalue()) == [("a", str(value))]


def test_a_list_of_strings_holds_the_accepted_answers(read):
    content = json.dumps({"question": "Where?", "answer": ["the Hague", "Den Haag"]})
    [pair] = read("c.jsonl", content, verbatim=True)
    assert accepted_answers(pair.target) == ["the Hague", "Den Haag"]
    with pytest.raises(InputError, match=r"line 1: .*list of strings"):
        read("c.jsonl", content)
    tokens = json.dumps({"source": ["a", "b"], "target": ["b", "a"]})
    assert read("c.jsonl", tokens) == read("c.jsonl", tokens, verbatim=True) == [("a b", "b a")]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("c.jsonl", '{"prompt": " Q:\\nA:", "answer": " b\\n"}', (" Q:\nA:", " b\n")),
        ("c.tsv", "prompt\tanswer\n Q: \t b  \r\n", ("Q: ", " b")),
        ("c.csv", 'prompt,answer\n"def f(): \n    return", 1\n', ("def f(): \n    return", " 1")),
        ("c.csv", 'prompt, answer\nQ:, "a, b"\n', ("Q:", "a, b")),
    ],
)
def test_prompts_and_answers_keep_their_spaces(read, name, content, expected):
    assert read(name, content, verbatim=True) == [expected]


@pytest.mark.parametrize(
    ("name", "content"),
    [("c.tsv", "a\tb\n\t\nc\td\n"), ("c.json", '\n{"en":"a","de":"b"}\n \n{"en":"c","de":"d"}')],
)
def test_a_blank_row_is_not_a_prompt(read, name, content):
    assert read(name, content, verbatim=True) == [("a", "b"), ("c", "d")]


def test_a_tsv_that_pandas_quoted_gives_its_text(read):
    rows, content = [('Say "when".', '"Halt!"'), ("Go.", "Los."), ('A 5" nail', "")], io.StringIO()
    csv.writer(content, delimiter="\t").writerows(rows)
    assert read("c.tsv", content.getvalue()) == rows
    assert read("c.tsv", content.getvalue(), unquote=False)[0] == ('"Say ""when""."', '"""Halt!"""')


def test_after_a_bare_quote_all_quotes_are_text(read):
    rows = [('A 5" nail', "Ein Nagel"), ('"a ""b"" c"', "d")]
    assert read("c.tsv", "".join(f"{s}\t{t}\n" for s, t in rows)) == rows


def test_only_a_config_older_than_the_key_reads_doubled_quotes_as_text():
    assert resolve("tiny").data.unquote and not migrated_settings({}, 2)["data.unquote"]
