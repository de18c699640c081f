"""Stand-ins that make a launcher's behaviour quick and certain to observe."""

import csv
import json
import shutil
import time
from dataclasses import asdict

from locant.runs.identity import RunIdentity, ScoringIdentity

# They share the compiled programs of the `finished_run` fixture, which "a" repeats.
ARMS = {"a": {}, "b": {"train.learning_rate": 0.03}}

# In a worker, holds each final run at step 6 until a signal comes, once. It then saves step 7, or
# step 6 if that is its last. A file .pause-at in the run names another step.
PAUSE = """
import os, signal, sys
import locant
from locant.runs.metrics import MetricsLog

@locant.register("unused")
class Unused(locant.PositionScheme):
    pass

def pausing(log, row, write=MetricsLog.write):
    write(log, row)
    marker = log._path.with_name(".paused")
    other = marker.with_name(".pause-at")
    step = int(other.read_text()) if other.exists() else 6
    if row["step"] == step and "tuning" not in marker.parts and not marker.exists():
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        marker.touch()
        os.read(woken, 1)

if {"locant.sweeps.workers", "submitit.core._submit"} & {*sys.orig_argv}:
    MetricsLog.write = pausing
"""


class Trainer:
    """In place of `train`: notes each config, and copies a real run with `dev`'s scores."""

    def __init__(self, finished_run):
        self.model, self.configs = finished_run, []
        self.fails = lambda config: False
        self.dev = lambda config: {}  # or None, to diverge

    def __call__(self, config, folder):
        self.configs.append(config)
        if self.fails(config):
            raise RuntimeError("a fault")
        skipped = shutil.ignore_patterns("checkpoints", "results.json", "config.json", ".lock")
        shutil.copytree(self.model, folder, ignore=skipped, dirs_exist_ok=True)
        (folder / "checkpoints/1").mkdir(parents=True, exist_ok=True)
        run, results = (read(self.model / name) for name in ("run.json", "results.json"))
        del run["identity"]  # it then follows from the new config
        if not config.data.test:
            del run["data"]["test"], results["test"]
        if (scores := self.dev(config)) is None:
            results = {"status": "diverged", "cause": "training diverged"}
        else:
            results["dev"] |= scores
        for name, content in {"run": run, "config": asdict(config), "results": results}.items():
            (folder / f".{name}").write_text(json.dumps(content))
            (folder / f".{name}").replace(folder / f"{name}.json")


def made_up_inputs():
    run = RunIdentity({}, {"the text of data.train": "1", "the text of data.dev": "2"}, {}, "", 0)
    return ScoringIdentity(run, {}, {"the text of data.test": "3"}, {}, "")


def read(path):
    return json.loads(path.read_text())


def manifest(folder):
    return read(folder / "sweep.json")


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def starts(run):
    """The step from which each start of the run trained."""
    return [start["from_step"] for start in read(run / "run.json")["produced_by"]]


def wait_for(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)
