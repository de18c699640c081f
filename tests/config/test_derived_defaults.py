import copy
import json
import pickle
from dataclasses import asdict

import pytest

import locant
from locant.config.keys import freeze
from locant.config.load import resolve
from locant.runs.record import RunRecord
from locant.tasks.registry import TASKS


@pytest.mark.parametrize("task", TASKS)
def test_label_smoothing_follows_the_task_unless_it_is_set(task):
    wanted = 0.1 if task in ("translation", "images") else 0.0
    config = copy.deepcopy(locant.load_config("tiny"))
    config.task = task
    assert config.train.label_smoothing == resolve(config).train.label_smoothing == wanted
    frozen = pickle.loads(pickle.dumps(resolve("tiny")))
    assert freeze(frozen, {"task": task}).train.label_smoothing == wanted
    with pytest.raises(TypeError):
        config.train.label_smoothing = "some"
    config = locant.load_config("tiny")
    config.train.label_smoothing = 0.1
    assert freeze(resolve(config), {"task": task}).train.label_smoothing == 0.1


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        ({}, "latest"),
        ({"data.test": "a"}, "best"),
        ({"data.test": "a", "data.dev": "a"}, "latest"),
        ({"decode.weights": "best"}, "best"),
        ({"decode.best_by": "chrf"}, "best"),
    ],
)
def test_dev_chooses_the_weights_only_if_another_set_is_reported(keys, wanted):
    assert resolve("tiny", keys).decode.weights == wanted


def stored(folder, version, keys):
    (folder / "config.json").write_text(json.dumps(asdict(freeze(keys))))
    record = RunRecord(keys["task"], None).to_json() | {"user_schemes": {}}
    (folder / "run.json").write_text(json.dumps(record | {"format_version": version}))
    return folder


def test_a_run_passes_on_what_was_chosen_and_not_its_defaults(tmp_path):
    run = stored(tmp_path, 3, {"task": "language_model", "train.label_smoothing": 0.1})
    tuned = resolve(run, {"data.test": "a", "task": "completion"})
    assert (tuned.decode.weights, tuned.train.label_smoothing) == ("best", 0.1)
    assert not tuned.data.keep_blank_lines


def test_an_older_run_resumes_with_its_defaults_and_does_not_pass_them_on(tmp_path):
    keys = {"task": "language_model", "train.label_smoothing": 0.1, "decode.weights": "best"}
    run = stored(tmp_path, 2, keys)
    resumed, tuned = resolve(run / "config.json"), resolve(run)
    assert (resumed.decode.weights, resumed.train.label_smoothing) == ("best", 0.1)
    assert (tuned.decode.weights, tuned.train.label_smoothing) == ("latest", 0.0)
