"""Submission, with shell scripts in place of Slurm. tests/sweeps/test_real_slurm.py uses Slurm."""

import json
import os
import signal
import subprocess

import pytest
import submitit  # noqa: F401  (its import closes the logging streams, so not while a test captures)

from locant.errors import InputError, Interrupted
from locant.system.slurm import Cluster, Job

PLUGIN = """
from locant import PositionScheme, register

@register("mine")
class Mine(PositionScheme):
    pass
"""


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Writes shell scripts into the only folder on the PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def write(**scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)

    return write


@pytest.fixture
def slurm(programs):
    """Its sbatch queues nothing, and its srun runs the command that follows the flags."""
    srun = 'shift 3; while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"'
    programs(sbatch="echo Submitted batch job 7", scontrol="echo is UP", srun=srun)


def test_a_dry_run_prints_the_script(micro, command, programs, tmp_path):
    train = "train", "--config", micro, "--workdir", tmp_path / "a run", "--dry-run", "--slurm"
    options = "nodes=2", "gpus_per_node=8", "cpus-per-task=32", "time=60", "job-name=mine"
    status, script, errors = command(*train, *options, "exclusive", "warning=600")
    assert status == 0 and "only the options' names" in errors and not any(tmp_path.iterdir())
    flags = {line.removeprefix("#SBATCH --") for line in script.splitlines()}
    assert {"nodes=2", "ntasks-per-node=1", "gpus-per-node=8", "time=60", "requeue"} <= flags
    assert {"exclusive", "signal=USR2@600", "job-name=mine", "output=slurm-%j.out"} <= flags
    assert script.count("job-name") == 1 and f"'{tmp_path}/a run/.slurm'" in script


@pytest.mark.parametrize("name", ["a\n#SBATCH --nodes=9", "100%j", "a\\b"])
def test_a_path_does_not_enter_the_script_as_syntax(slurm, tmp_path, name):
    Cluster(tmp_path / name, {}).submit("run", [print])
    assert name not in (tmp_path / name / "7_submission.sh").read_text()


@pytest.mark.parametrize("options", [{"comment": "a\nb"}, {"gpu": True}, {"arr": "1-9"}])
def test_line_breaks_and_abbreviations_are_refused(slurm, tmp_path, options):
    Cluster(tmp_path, {"an-option-of-this-site": 1})
    with pytest.raises(InputError):
        Cluster(tmp_path, options)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--dry-run --slurm partiton=gpu", "'partition'"),
        ("--dry-run --slurm ntasks=8", "sets Slurm's option ntasks itself"),
        ("--dry-run --slurm nodes=0", "nodes"),
        ("--dry-run --slurm partition", "needs a value"),
        ("--dry-run --config.model.d_model=49152 --config.model.encoder_layers=20", "the limit"),
        ("--distributed --slurm", "starts the processes itself"),
        ("--slurm gpus=1", "no Slurm here"),
        ("--dry-run --config.data.train=absent", "absent"),
    ],
)
def test_refusals(micro, command, programs, tmp_path, words, cause):
    status, out, err = command(
        "train", "--config", micro, "--workdir", tmp_path / "r", *words.split()
    )
    assert status == 2 and cause in err and not out and not (tmp_path / "r").exists()


@pytest.mark.parametrize(
    ("number", "expected"),
    [(signal.SIGUSR2, ["saved", "requeued"]), (signal.SIGTERM, ["saved", 143])],
)
def test_only_a_warned_job_requeues_itself_and_only_after_saving(number, expected):
    events = []

    def train():
        try:
            signal.raise_signal(number)
        except Interrupted:
            signal.raise_signal(signal.SIGTERM)
            events.append("saved")
            raise

    on_term = signal.getsignal(signal.SIGTERM)
    on_warning = signal.signal(signal.SIGUSR2, lambda *_: events.append("requeued"))
    try:
        Job(train)()
    except SystemExit as stop:
        events.append(stop.code)
    finally:
        signal.signal(signal.SIGTERM, on_term)
        signal.signal(signal.SIGUSR2, on_warning)
    assert events == expected


@pytest.mark.slow
def test_a_job_reads_only_what_was_stored(micro, command, slurm, tmp_path, scratch_registry):
    config, plugin, run = micro.with_name("edited.py"), tmp_path / "mine.py", tmp_path / "a%j\nrun"
    config.write_text(micro.read_text())
    plugin.write_text(PLUGIN)
    train = "train", "--config", config, "--plugin", plugin, "--config.model.positions=mine"
    assert command(*train, "--workdir", run, "--slurm")[0] == 0
    config.unlink()
    plugin.unlink()
    script = run / ".slurm/7_submission.sh"
    environment = os.environ | {"SLURM_JOB_ID": "7", "PATH": f"{tmp_path}:{os.defpath}"}
    job = subprocess.run(["/bin/bash", script], env=environment, capture_output=True, text=True)
    assert job.returncode == 0 and "test: BLEU" in job.stdout, job.stderr
    assert json.loads((run / "config.json").read_text())["model"]["positions"] == "mine"
