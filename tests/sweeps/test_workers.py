import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

import locant
from locant.errors import InputError
from locant.plugins import loading
from locant.sweeps import workers
from locant.sweeps.workers import Resources, divide_resources
from locant.training.checkpoints import Checkpoints
from tests.support.micro import assert_same_state, logged
from tests.sweeps.support import manifest, wait_for

FATAL = """
import os, signal, sys
import locant

if IN_WORKER := "locant.sweeps.workers" in sys.orig_argv:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    print("new worker: GPU", os.environ["CUDA_VISIBLE_DEVICES"], "cores", cores, flush=True)

@locant.register("fatal")
class Fatal(locant.PositionScheme):
    def embed(self, x, positions):
        if IN_WORKER:
            os.kill(os.getpid(), signal.SIGKILL)
        return x
"""


@pytest.mark.slow
def test_workers_match_a_plain_run_and_outlive_a_killed_one(
    micro, finished_run, tmp_path, monkeypatch, scratch_registry, no_report
):
    (tmp_path / "fatal.py").write_text(FATAL)
    loading.load(str(tmp_path / "fatal.py"))
    two_cores = workers.usable_cores()[:2]
    monkeypatch.setattr(workers, "_gpus", lambda: ["5", "7"])
    monkeypatch.setattr(workers, "usable_cores", lambda: two_cores)
    variants = {"plain": {}, "fatal": {"model.positions": "fatal"}}
    variants |= {str(rate): {"train.learning_rate": rate} for rate in (1000, 2000)}
    folder = tmp_path / "sweep"
    rows = locant.sweep(locant.Experiment(base=micro, variants=variants), folder, jobs=2)

    assert [row["status"] for row in rows] == ["finished", "failed", "diverged", "diverged"]
    assert "signal 9" in manifest(folder)["runs"][1]["error"]
    assert_same_state(folder / rows[0]["folder"], finished_run)
    assert logged(folder / rows[0]["folder"]) == logged(finished_run)
    logs = "".join(log.read_text() for log in folder.glob("logs/runs/*/*.log"))
    assert "GPU 5 cores 1" in logs and "GPU 7 cores 1" in logs
    assert logs.count("new worker") < len(rows)


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "saved"), [(20, 7), (6, 6)], ids=["midway", "at the last step"])
def test_ctrl_c_saves_and_stops_the_workers(micro, tmp_path, pause, command, steps, saved):
    folder, children = tmp_path / "sweep", set(psutil.Process().children())

    def press_ctrl_c():
        wait_for((folder / "runs/base/seed-0/.paused").exists)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press_ctrl_c, daemon=True).start()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's & ignores it
    flags = "--seeds", 2, "--jobs", 1, "--plugin", pause, f"--config.train.steps={steps}"
    status, _, _ = command("sweep", "--config", micro, "--workdir", folder, *flags)
    signal.signal(signal.SIGINT, before)
    assert status == 130 and set(psutil.Process().children()) <= children
    assert Checkpoints(folder / "runs/base/seed-0/checkpoints").steps() == [5, saved]
    assert "2 unfinished." in command("status", folder)[1]


@pytest.mark.slow
def test_a_worker_saves_and_exits_when_its_launcher_is_killed(micro, tmp_path, pause):
    run = tmp_path / "s/runs/a/seed-0"
    script = f"""
import locant
from locant.plugins.loading import load

load({str(pause)!r})
experiment = locant.Experiment(base={str(micro)!r}, variants={{"a": {{}}}})
locant.sweep(experiment, {str(tmp_path / "s")!r}, jobs=1)
"""
    with subprocess.Popen([sys.executable, "-c", script]) as launcher:
        try:
            wait_for(lambda: (run / ".paused").exists() or launcher.poll() is not None)
            (worker,) = psutil.Process(launcher.pid).children()
        finally:
            launcher.kill()
    wait_for(lambda: has_exited(worker))
    assert Checkpoints(run / "checkpoints").steps() == [5, 7]


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_scheme_that_workers_cannot_load_is_refused(micro, tmp_path, scratch_registry):
    code = "import locant\n@locant.register('typed')\nclass Typed(locant.PositionScheme): pass"
    exec(code, {"__name__": "__main__"})
    experiment = locant.Experiment(base=micro, grid={"model.positions": ["typed"]})
    with pytest.raises(InputError, match="cannot load the scheme 'typed'"):
        locant.sweep(experiment, tmp_path / "sweep", jobs=2)
    assert not (tmp_path / "sweep").exists()


@pytest.fixture
def three_gpus(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a; echo GPU-b; echo GPU-c\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    (tmp_path / "plugin-1.dist-info").mkdir()
    (tmp_path / "plugin-1.dist-info/entry_points.txt").write_text("[jax_plugins]\nxla_cuda12 = x")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(workers, "usable_cores", lambda: [2, 3, 4, 5, 8, 9])


def test_each_job_gets_its_own_gpu_and_cores(three_gpus, monkeypatch):
    assert divide_resources(2, runs=9) == [
        Resources("GPU-a", (2, 3, 4)),
        Resources("GPU-b", (5, 8, 9)),
    ]
    assert len(divide_resources("auto", runs=9)) == 3
    assert divide_resources(3, runs=1) == [Resources("GPU-a", (2, 3, 4, 5, 8, 9))]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "6, 1")
    assert [share.gpus for share in divide_resources("auto", runs=9)] == ["6", "1"]
    with pytest.raises(InputError, match="a GPU for each job, and there are 2"):
        divide_resources(3, runs=9)


def test_fewer_jobs_get_more_gpus_however_many_runs_are_left(three_gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7")
    assert [share.gpus for share in divide_resources(2, runs=9)] == ["0,1,2,3", "4,5,6,7"]
    assert [share.gpus for share in divide_resources(3, runs=9)] == ["0,1", "2,3", "4,5"]
    assert [share.gpus for share in divide_resources(2, runs=1)] == ["0,1,2,3"]


def test_a_tpu_serves_one_job(monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: [0, 1, 2, 3])
    monkeypatch.setattr(workers, "has_tpu", lambda: True)
    assert divide_resources("auto", runs=9) == [Resources(None, (0, 1, 2, 3))]
    with pytest.raises(InputError, match="several processes on a TPU"):
        divide_resources(2, runs=9)


@pytest.mark.parametrize(
    "setting", ["CUDA_VISIBLE_DEVICES=", "CUDA_VISIBLE_DEVICES=-1", "JAX_PLATFORMS=cpu"]
)
def test_hidden_gpus_stay_hidden(three_gpus, monkeypatch, setting):
    monkeypatch.setenv(*setting.split("="))
    assert divide_resources(3, runs=9) == [
        Resources(None, cores) for cores in [(2, 3), (4, 5), (8, 9)]
    ]


def test_one_core(monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: [0])
    assert divide_resources("auto", runs=9) == [Resources(None, (0,))]
    assert divide_resources(2, runs=9) == [Resources(None, (0,))] * 2
