"""A stored run depends on the weights' names, and a resumed one on the dropout keys' paths too."""

import json
from pathlib import Path

import pytest

from locant.config.keys import freeze
from locant.tasks.build import build_task
from tests.release.cases import BASE, CASES, measure

RECORDED = json.loads((Path(__file__).parents[1] / "fixtures/release_1/models.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("name", RECORDED)
def test_weights_and_loss_are_as_released(name):
    task = build_task(freeze(BASE, CASES[name]))
    found, recorded = measure(task.objective, task.batches), RECORDED[name]
    assert found == recorded | {"loss": pytest.approx(recorded["loss"], rel=1e-5)}
