import io
import json
import math
import os
import subprocess
import sys
import unicodedata

import pytest

import locant
from locant.inference.restore import restore_run
from locant.inference.translation import translations

HYPOTHESES = (
    "Der „Anti-Atom“-Protest dauert an … heute.\n\nΚαλημέρα κόσμε , cafe\u0301 für alle hier\n"
)
REFERENCES = (
    'Der "Anti-Atom"-Protest dauert an ... heute.\nnichts\nΚαλημέρα κόσμε, café für alle hier\n'
)


def feed(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))


def python(*words, **options):
    return subprocess.run(
        [sys.executable, *map(str, words)], capture_output=True, check=True, **options
    )


def test_prepare_counts_each_split(micro, command):
    summary = json.loads(command("prepare", "--config", micro, "--json")[1])
    assert summary.keys() == {"train", "dev", "test"}
    assert summary["train"]["pairs"] + sum(summary["train"]["dropped"].values()) == 60
    assert (summary["test"]["pairs"], summary["test"]["dropped"]) == (13, {})
    assert (
        "test: 400 synthetic pairs"
        in command("prepare", "--config", micro, "--config.data.test=toy:test")[1]
    )


def test_a_corpus_may_come_from_standard_input(micro, command, monkeypatch):
    feed(monkeypatch, b"a\tb\nc\td\n")
    _, output, _ = command("prepare", "--config", micro, "--config.data.train=-", "--json")
    assert json.loads(output)["train"]["pairs"] == 2


def test_translate_evaluate_and_score_agree_with_the_run(micro, run_copy, tmp_path, command):
    stored = json.loads((run_copy / "results.json").read_text())["test"]
    output = tmp_path / "new" / "output.de"
    assert (
        command("translate", run_copy, "--input", micro.with_name("test.en"), "--output", output)[0]
        == 0
    )
    assert output.read_bytes() == (run_copy / "translations/test.hypothesis.txt").read_bytes()

    scored = json.loads(
        command("score", output, "--reference", micro.with_name("test.de"), "--json")[1]
    )
    assert scored["chrf"] > 0 and scored.items() <= stored.items()
    for data in ([], ["--data", micro.with_name("test")]):
        assert (
            stored.items() <= json.loads(command("evaluate", run_copy, *data, "--json")[1]).items()
        )


def test_blank_lines_stay_in_place_and_shortening_is_reported(run_copy, command, monkeypatch):
    config = json.loads((run_copy / "config.json").read_text())
    config["decode"]["max_source_length"] = 16
    (run_copy / "config.json").write_text(json.dumps(config))
    feed(monkeypatch, ("\nthe dog\u2028sees\r\n \n" + "the cat " * 99 + "\n\n").encode())
    status, output, errors = command("translate", run_copy)
    assert status == 0 and [bool(line) for line in output.split("\n")] == [0, 1, 0, 1, 0, 0]
    assert "1 sentence was over decode.max_source_length" in errors


def test_translation_streams(finished_run):
    sentences = iter(["the dog"] * 100)
    assert len(next(translations(restore_run(finished_run), sentences, "input", at_once=8))) == 8
    assert len(list(sentences)) == 92


def test_a_failed_translation_leaves_the_old_output(finished_run, tmp_path, command):
    source, output = tmp_path / "in", tmp_path / "out"
    source.write_bytes(b"the dog\n\xff\n")
    output.write_text("old")
    status, _, errors = command("translate", finished_run, "--input", source, "--output", output)
    assert status == 2 and "line 2" in errors and output.read_text() == "old"
    assert sorted(tmp_path.iterdir()) == [source, output]
    assert command("translate", finished_run, "--input", output, "--output", output)[0] == 2


@pytest.mark.slow
def test_a_moved_run_translates_on_one_device_in_a_c_locale(run_copy, tmp_path):
    sentences = ["the dog sees the cat", "größe"] * 4
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1", "LC_ALL": "C", "PYTHONUTF8": "0"}
    environment["PYTHONCOERCECLOCALE"] = "0"
    options = {"input": "\n".join(sentences).encode(), "cwd": tmp_path, "env": environment}
    output = python("-m", "locant", "translate", run_copy.name, **options).stdout.decode()
    assert output.split("\n")[:-1] == locant.translate(run_copy, sentences)


@pytest.mark.parametrize("references", [1, 2])
def test_score_equals_the_sacrebleu_command(tmp_path, command, references):
    files = [tmp_path / name for name in ("hypothesis", "first", "second")][: references + 1]
    for path, text in zip(files, [HYPOTHESES, REFERENCES, REFERENCES.lower()], strict=False):
        path.write_bytes(text.encode())
    ours = json.loads(command("score", files[0], "--reference", *files[1:], "--json")[1])
    for path in files:  # sacreBLEU does not compose text itself
        path.write_bytes(unicodedata.normalize("NFC", path.read_bytes().decode()).encode())
    theirs = python("-m", "sacrebleu", *files[1:], "-i", files[0], "-m", "bleu", "chrf", "-w", 6)
    bleu, chrf = json.loads(theirs.stdout)
    assert 0 < ours["bleu"] < 100 and ours["signature"] == bleu["signature"]
    assert [ours["bleu"], ours["chrf"]] == pytest.approx([bleu["score"], chrf["score"]], abs=1e-6)


def test_score_splits_chinese_and_counts_an_empty_last_output(tmp_path, command):
    (tmp_path / "a").write_text("今天天气很好\n\n", "utf-8")
    (tmp_path / "b").write_text("今天天气很好\n你好\n\n", "utf-8")
    words = "score", tmp_path / "a", "--reference", tmp_path / "b", "--target-lang", "zh", "--json"
    scores = json.loads(command(*words)[1])
    assert scores["sentences"] == 2 and "tok:zh" in scores["signature"]
    assert scores["bleu"] == pytest.approx(100 * math.exp(1 - 8 / 6))


def test_score_loads_no_jax(tmp_path):
    (tmp_path / "a").write_text("a b c d\n")
    result = python(
        "-X", "importtime", "-m", "locant", "score", "a", "--reference", "a", cwd=tmp_path
    )
    assert result.stdout.startswith(b"BLEU 100.00") and b" jax\n" not in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train --config tyo --workdir run", "Did you mean 'toy'"),
        ("train --config none.py --workdir run", "none.py does not exist"),
        ("train --config toy --config.model.positions=rop --workdir run", "scheme 'rop'"),
        ("train --config toy --config.train.step=1 --workdir run", "Did you mean 'train.steps'"),
        (
            "train --config tiny --config.data.train=c --workdir run",
            "c.en has 2 lines, but c.de has 3",
        ),
        ("train --config toy --workdir c.en", "is a file"),
        ("prepare --config tiny --config.data.train=c.en", "one side of a corpus"),
        ("prepare --config tiny --config.data.train=c.de,c.en", "Swap the files"),
        ("translate .", "not a run folder"),
        ("translate . --config.seed=1", "takes no --config.seed"),
        ("score c.en --reference c.de", "c.en has 2 lines, but c.de has 3"),
        ("score c.en --reference missing", "cannot read missing"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(tmp_path, monkeypatch, command, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.en").write_text("a\nb\n")
    (tmp_path / "c.de").write_text("x\ny\nz\n")
    status, output, errors = command(*words.split())
    assert (status, output) == (2, "") and message in errors and errors.count("\n") == 1
    assert not (tmp_path / "run").exists()
