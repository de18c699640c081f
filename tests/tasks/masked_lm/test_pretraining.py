"""From scratch on the toy corpus: masked tokens first, and then a few labelled sentences."""

import json

import pytest

import locant
from locant.config.load import resolve


@pytest.mark.slow
def test_pretraining_then_fine_tuning(command, tmp_path):
    pretrained = locant.train("toy_masked_lm", tmp_path / "pretrained")
    assert pretrained["dev"]["perplexity"] < 20

    flags = {"task": "classification", "data.train": "toy:dev", "data.dev": "toy:test"}
    flags |= {"data.test": "", "train.steps": 100, "train.warmup_steps": 10}
    flags |= {"train.learning_rate": 3e-3}
    words = [f"--config.{key}={value}" for key, value in flags.items()]
    status, _, err = command(
        "train", "--config", tmp_path / "pretrained", *words, "--workdir", tmp_path / "tuned"
    )
    assert status == 0, err
    tuned = json.loads((tmp_path / "tuned/results.json").read_text())["dev"]["accuracy"]
    config = resolve("toy_masked_lm", flags, {"train.mask_rate": 0.15})
    afresh = locant.train(config, tmp_path / "afresh")["dev"]["accuracy"]
    assert tuned >= 90 and tuned >= afresh + 10
