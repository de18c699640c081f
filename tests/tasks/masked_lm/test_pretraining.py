"""From scratch on the toy corpus: masked tokens first, and then a few labelled sentences."""

import json

import pytest

import locant
from locant.config.load import resolve
from locant.data.synthetic.toy import subject_numbers


@pytest.mark.slow
def test_pretraining_then_fine_tuning(command, tmp_path):
    pretrained = locant.train("toy_masked_lm", tmp_path / "pretrained")
    assert pretrained["dev"]["perplexity"] < 20

    # toy:test would measure extrapolation, since half of it is longer than what pretraining saw.
    lines = [json.dumps({"text": x, "label": y}) + "\n" for x, y in subject_numbers("dev")]
    (few := tmp_path / "few.jsonl").write_text("".join(lines[:32]))
    (rest := tmp_path / "rest.jsonl").write_text("".join(lines[32:]))
    flags = {"task": "classification", "data.train": str(few), "data.dev": str(rest)}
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
