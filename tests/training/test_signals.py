"""A signal at any phase ends a run or a sweep, and the same command then goes on unharmed."""

import os
import pickle
import signal
import sys
import time
from pkgutil import resolve_name

import pytest

from locant.cli import main
from locant.errors import Interrupted
from locant.system import hosts
from locant.training.checkpoints import Checkpoints
from locant.training.loop import deferred_signals
from tests.support.micro import assert_same_state, logged
from tests.sweeps.support import manifest

STEP = "locant.training.devices:DataParallel.step"
SAVE = "locant.training.checkpoints:Saver.save"
VALIDATION = "locant.tasks.translation.evaluation:EvaluationSet.validate"
# In a run's order: the function that meets the signal, on which call, and the step then saved.
PHASES = [
    ("locant.training.run:checked_task", 1, 0),
    ("locant.training.run:first_weights", 1, 0),
    (SAVE, 1, 6),
    (STEP, 1, 7),
    (VALIDATION, 1, 11),
    (VALIDATION, 1, 20),
    ("locant.tasks.translation.evaluation:EvaluationSet.evaluate", 2, 20),
    ("locant.runs.folder:RunFolder.write_results", 1, 20),
]


@pytest.fixture
def sigterm_at(monkeypatch):
    """Handles SIGTERM as the command does, and sends one as a function's nth call begins."""

    def arrange(name, nth):
        owner, attribute = name.replace(":", ".").rsplit(".", 1)
        function, calls = resolve_name(name), []

        def signalling(*arguments, **options):
            calls.append(None)
            if len(calls) == nth:
                signal.raise_signal(signal.SIGTERM)
            return function(*arguments, **options)

        monkeypatch.setattr(resolve_name(owner), attribute, signalling)

    before = signal.signal(signal.SIGTERM, main._interrupt)
    yield arrange
    signal.signal(signal.SIGTERM, before)


def last_saved(run):
    return max(Checkpoints(run / "checkpoints").steps(), default=0)


@pytest.mark.slow
def test_a_run_stopped_at_every_phase_ends_as_if_undisturbed(
    micro, finished_run, tmp_path, command, sigterm_at
):
    words = "train", "--config", micro, "--workdir", tmp_path
    for function, nth, saved in PHASES:
        sigterm_at(function, nth)
        status, output, errors = command(*words)
        assert (status, output, last_saved(tmp_path)) == (143, "", saved), function
        assert "Run the same command" in errors and not (tmp_path / "results.json").exists()
    assert command(*words)[0] == 0
    assert_same_state(tmp_path, finished_run)
    assert logged(tmp_path) == logged(finished_run)


@pytest.mark.parametrize("function", [STEP, VALIDATION, SAVE])
def test_a_sweep_starts_no_run_after_a_signal_at_a_last_step(
    micro, tmp_path, command, sigterm_at, function
):
    sigterm_at(function, 1)
    flags = "--config.train.steps=1", "--seeds", 2, "--workdir", tmp_path
    status, _, errors = command("sweep", "--config", micro, *flags)
    assert status == 143 and "Saved step 1." in errors
    assert [last_saved(tmp_path / f"runs/base/seed-{seed}") for seed in (0, 1)] == [1, 0]
    assert not any("error" in entry for entry in manifest(tmp_path)["runs"])


@pytest.mark.parametrize(
    "function",
    [
        "locant.sweeps.checks:check_variants",
        "locant.sweeps.jobs:claim",
        "locant.training.run:first_weights",
    ],
)
def test_a_sweep_stops_before_its_first_step(micro, tmp_path, command, sigterm_at, function):
    sigterm_at(function, 1)
    assert command("sweep", "--config", micro, "--seeds", 2, "--workdir", tmp_path)[0] == 143
    assert not list(tmp_path.rglob("checkpoints"))


def test_a_signal_is_kept_when_the_run_diverges(micro, tmp_path, command, sigterm_at):
    sigterm_at(STEP, 2)
    flags = "--config.train.learning_rate=1000", "--workdir", tmp_path
    status, _, errors = command("train", "--config", micro, *flags)
    assert status == 143 and "Saved" not in errors and last_saved(tmp_path) == 0


def test_a_signal_that_meets_a_destructor_comes_again(sigterm_at, monkeypatch):
    class Garbage:
        def __del__(self):
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(1)

    monkeypatch.setattr(sys, "unraisablehook", main._report_unraisable)
    with pytest.raises(Interrupted) as stop:
        Garbage()
        time.sleep(10)
    assert stop.value.exit_status == 143


def test_a_signal_outside_the_loop_reaches_the_other_hosts(monkeypatch):
    def stopped():
        raise Interrupted(signal.SIGTERM)

    sent = []
    monkeypatch.setattr(hosts, "count", lambda: 2)
    monkeypatch.setattr(hosts, "_gather", lambda value: sent.append(pickle.dumps(value)))
    with pytest.raises(Interrupted):
        hosts.on_each(stopped)
    monkeypatch.setattr(hosts, "_gather", lambda value: [value, pickle.loads(sent[0])])
    with pytest.raises(Interrupted) as stop:
        hosts.on_each(lambda: "done")
    assert stop.value.exit_status == 143


def test_slurms_second_sigterm_does_not_cut_the_save_short(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    saved = False
    with pytest.raises(Interrupted), deferred_signals():
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        saved = True
    assert saved
