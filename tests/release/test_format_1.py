"""A run stored in format 1 must open, translate and resume in every later version."""

import json
import shutil
from pathlib import Path

import pytest

import locant
from locant.inference.restore import restore_run
from tests.support.micro import logged

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format_1"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "copy"))
    return Path("run")


def test_it_translates_and_evaluates_as_it_did(run, command):
    sources = (run / "translations/dev.source.txt").read_text().splitlines()
    stored = (run / "translations/dev.hypothesis.txt").read_text().splitlines()
    assert locant.translate(run, sources) == stored
    scores = json.loads(command("evaluate", run, "--json")[1])
    results = json.loads((run / "results.json").read_text())
    assert scores["perplexity"] == pytest.approx(results["dev"]["perplexity"], rel=1e-4)


def test_its_sources_are_read_whole_unless_a_limit_is_asked_for(run):
    assert restore_run(run).config.decode.max_source_length == 0
    assert restore_run(run, max_source_length=1024).config.decode.max_source_length == 1024


def test_it_resumes_with_the_same_batches_and_optimizer(run):
    config = json.loads((run / "config.json").read_text())
    config["train"]["steps"] = EXPECTED["step"]
    locant.train(config, run)
    row = logged(run)[-1]
    assert row["target_tokens"] == EXPECTED["target_tokens"]
    assert row["dev_loss"] == pytest.approx(EXPECTED["dev_loss"], rel=1e-4)
