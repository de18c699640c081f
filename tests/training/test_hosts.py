"""Two real processes on loopback, with two devices each."""

import json
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import locant
from locant.training.checkpoints import Checkpoints
from tests.support.micro import logged

# Dropout masks follow the devices, and Adam would blow up rounding in gradients near 0.
FLAGS = ["--config.model.dropout=0", "--config.train.adam_epsilon=1e-4"]
# The second process is told to stop during step 7, and the first is not.
STOP_ONE = """
import signal
from locant import hosts
from locant.training import loop

def rate(train, step, original=loop.learning_rate):
    if step == 7 and hosts.index() == 1:
        signal.raise_signal(signal.SIGTERM)
    return original(train, step)

loop.learning_rate = rate
from locant.cli.main import main
main()
"""


def on_two(micro, folders, *flags, program=("-m", "locant")):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    cluster = ["--coordinator", address, "--processes", "2", "--process-id"]
    train = [sys.executable, *program, "train", "--config", micro, *FLAGS, *flags, *cluster]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment["JAX_NUM_CPU_DEVICES"] = "2"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([*train, str(i), "--workdir", folder], env=environment, **pipes)
        for i, folder in enumerate(folders)
    ]
    try:
        return [(*process.communicate(timeout=240), process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def alone(micro, tmp_path_factory):
    config, folder = locant.load_config(micro), tmp_path_factory.mktemp("alone")
    config.model.dropout, config.train.adam_epsilon = 0.0, 1e-4
    locant.train(config, folder)
    return folder


def assert_same_run(run, other):
    states = [Checkpoints(folder / "checkpoints").latest()[0] for folder in (run, other)]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-4), *states)
    assert logged(run) == [pytest.approx(row, rel=1e-3) for row in logged(other)]
    ours, theirs = (json.loads((folder / "results.json").read_text()) for folder in (run, other))
    assert ours["test"]["sentences"] == 13 and ours["dev"]["sentences"] == 9
    for key, value in theirs["test"].items():
        wanted = pytest.approx(value, rel=1e-3) if isinstance(value, float) else value
        assert ours["test"][key] == wanted, key
    name = "translations/test.hypothesis.txt"
    assert (run / name).read_text() == (other / name).read_text()


@pytest.mark.slow
def test_two_processes_stop_together_and_one_goes_on(micro, alone, tmp_path, command):
    run, unused = tmp_path / "run", tmp_path / "second host"
    for _, err, status in on_two(micro, [run, unused], program=("-c", STOP_ONE)):
        assert status == 143 and "Saved step 7" in err, err
    assert not unused.exists()
    assert command("train", "--config", micro, *FLAGS, "--workdir", run)[0] == 0
    assert_same_run(run, alone)


@pytest.mark.slow
def test_two_processes_go_on_from_one_under_pmap(micro, alone, tmp_path, command):
    run = tmp_path / "run"
    flags = "--config", micro, *FLAGS, "--config.train.steps=10", "--workdir", run
    assert command("train", *flags)[0] == 0
    flags = "--config.train.parallel=pmap", "--config.train.accumulation=2"
    first, second = on_two(micro, [run, tmp_path / "second host"], *flags)
    assert first[2] == second[2] == 0, (first[1], second[1])
    assert "test: BLEU" in first[0] and "BLEU" not in second[0] and "step" not in second[1]
    assert_same_run(run, alone)
    starts = json.loads((run / "run.json").read_text())["produced_by"]
    assert [(start["processes"], len(start["devices"])) for start in starts] == [(1, 4), (2, 4)]


@pytest.mark.slow
def test_the_leaders_refusal_ends_both(micro, run_copy, tmp_path):
    for _, err, status in on_two(micro, [run_copy, tmp_path / "second host"]):
        assert status == 2 and "model.dropout was 0.1" in err and "Traceback" not in err, err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--processes 2", "go together"),
        ("--coordinator here --processes 2 --process-id 0", "HOST:PORT"),
        ("--coordinator 127.0.0.1:1 --processes 2 --process-id 2", "from 0 to 1"),
    ],
)
def test_wrong_cluster_flags_are_refused(micro, command, tmp_path, flags, cause):
    status, _, err = command("train", "--config", micro, "--workdir", tmp_path, *flags.split())
    assert status == 2 and cause in err


def test_distributed_leaves_the_finding_to_jax(micro, command, tmp_path, monkeypatch):
    calls = []

    def initialize(*given, **options):
        calls.append((given, options))
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    status, _, err = command("train", "--config", micro, "--workdir", tmp_path, "--distributed")
    assert calls == [((None, None, None), {})] and status == 2 and "no Slurm job" in err
