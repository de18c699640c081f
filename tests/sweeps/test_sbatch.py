import os
import shlex
import subprocess

import pytest

from locant.cli.arguments import parse
from locant.sweeps.sbatch import Resources, run_script


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Writes shell scripts into the only folder on the PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def write(**scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)

    return write


def test_a_dry_run_prints_a_script_that_repeats_the_command(micro, command, programs, tmp_path):
    run = tmp_path / "a run"
    train = "train", "--config", micro, "--config.model.positions=shaw(clip=3)", "--workdir", run
    options = "nodes=2", "gpus_per_node=8", "cpus-per-task=32", "time=60"
    options += "exclusive", "warning=600"
    status, script, errors = command(*train, "--dry-run", "--slurm", *options)
    assert status == 0 and "only the options' names" in errors and not run.exists()
    lines = script.splitlines()
    for flag in ("nodes=2", "ntasks-per-node=1", "gpus-per-node=8", "time=60", "requeue"):
        assert f"#SBATCH --{flag}" in lines
    assert {"#SBATCH --exclusive", "#SBATCH --signal=TERM@600"} <= set(lines)
    [words] = [shlex.split(line) for line in lines if line.startswith("srun --cpus-per-task=32 ")]
    again = parse(words[words.index("locant") + 1 :])
    assert (again.config, again.workdir, again.distributed) == (str(micro), str(run), True)
    assert again.overrides == {"model.positions": "shaw(clip=3)"} and again.slurm is None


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
    ("status", "state", "restarts", "requeued"),
    [
        (143, "RUNNING", 0, True),
        (143, "COMPLETING", 0, False),
        (143, "RUNNING", 50, False),
        (1, "RUNNING", 0, False),
        (0, "RUNNING", 0, False),
    ],
)
def test_only_a_warned_run_requeues_itself(programs, status, state, restarts, requeued):
    programs(srun=f"exit {status}", squeue=f"echo {state}", scontrol='echo "$@"')
    job = os.environ | {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": str(restarts)}
    script = run_script(["locant"], Resources.of({}))
    ended = subprocess.run(["/bin/bash"], input=script, env=job, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (status, "requeue 7\n" * requeued)
