"""The release's run of each task but translation must score and resume as it did."""

import json
import shutil
from pathlib import Path

import pytest

import locant
from tests.support.micro import logged

FIXTURE = Path(__file__).parents[1] / "fixtures/release_1"
RESUMED = json.loads((FIXTURE / "resumed.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("task", RESUMED)
def test_it_scores_and_resumes_as_it_did(task, command, tmp_path):
    run = shutil.copytree(FIXTURE / "runs" / task, tmp_path / "run")
    recorded = json.loads((run / "results.json").read_text())["dev"]
    scores = json.loads(command("evaluate", run, "--json")[1])
    for name in ("signature", "sha256", "sentences"):
        assert scores[name] == recorded[name], name
    for name in ("loss", recorded["metric"]):
        assert scores[name] == pytest.approx(recorded[name], rel=1e-4), name

    config = locant.load_config(run / "config.json")
    config.train.steps = RESUMED[task]["step"]
    locant.train(config, run)
    row = logged(run)[-1]
    assert {name: row[name] for name in RESUMED[task]} == pytest.approx(RESUMED[task], rel=1e-4)
