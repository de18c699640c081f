"""The command's flags, streams and platform."""

import errno
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from locant.cli.arguments import parse
from locant.cli.main import main

needs_a_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


@pytest.mark.parametrize(
    ("flags", "overrides"),
    [
        ("--config.model.bias quickstart", {"model.bias": True}),
        ("--noconfig.model.bias quickstart", {"model.bias": False}),
        ("--config.model.bias true quickstart", {"model.bias": "true"}),
        ("--config.model.bias False quickstart", {"model.bias": "False"}),
        ("--config.model.bias 0 quickstart", {"model.bias": "0"}),
        ("quickstart --config.model.bias", {"model.bias": True}),
        ("--config.model.positions none quickstart", {"model.positions": "none"}),
    ],
)
def test_a_boolean_flag_takes_only_a_boolean(flags, overrides):
    arguments = parse(["sweep", "--workdir", "w", *flags.split()])
    assert (arguments.experiment, arguments.overrides) == ("quickstart", overrides)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("status RUN >&-", 2, "stream is closed"),
        pytest.param("status RUN >/dev/full", 1, "No space", marks=needs_a_full_device),
        ("score - --reference RUN/config.json <&-", 2, "stream is closed"),
        ("status missing 2>&-", 2, ""),
        ("translate RUN --output RUN/config.json <RUN/config.json", 2, "overwrite the input"),
    ],
)
def test_a_bad_stream_gets_one_message(run_copy, words, status, message):
    line = f"{shlex.quote(sys.executable)} -m locant {words}"
    line = line.replace("RUN", shlex.quote(str(run_copy)))
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr and done.stderr.count("\n") == bool(message)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
@pytest.mark.parametrize("in_the_text", [True, False])
def test_a_full_disk_is_found_in_a_librarys_error(command, monkeypatch, code, in_the_text):
    def fail(argv):
        if in_the_text:
            raise ValueError(f"RESOURCE_EXHAUSTED: [OS error {code}: {os.strerror(code)}]")
        raise RuntimeError("could not write") from OSError(code, os.strerror(code), "a file")

    monkeypatch.setattr("locant.cli.main.parse", fail)
    status, _, errors = command("status")
    assert status == 1 and os.strerror(code) in errors and errors.count("\n") == 1


@needs_a_full_device
def test_a_full_output_is_named(finished_run, micro, command):
    files = "--input", micro.with_name("dev.en"), "--output", "/dev/full"
    status, _, errors = command("translate", finished_run, *files)
    assert status == 1 and "/dev/full: No space left" in errors


@pytest.mark.parametrize("name", ["run.json", "config.json", "results.json"])
def test_deep_json_in_a_run_is_named(run_copy, command, name):
    (run_copy / name).write_text("[" * 100_000)
    status, _, errors = command("status", run_copy)
    assert status == 2 and f"{name} is nested deeper" in errors


def test_windows_gets_a_message(monkeypatch, capsys):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="2"):
        patch.setattr(sys, "platform", "win32")
        main()
    assert "use WSL 2" in capsys.readouterr().err


def test_a_repeated_list_flag_adds_to_the_earlier_values():
    flags = "--slurm gpus=1 --learning-rates 1e-3 --slurm time=5 --learning-rates 2e-3"
    sweep = parse(["sweep", "--workdir", "x", *flags.split()])
    assert sweep.slurm == ["gpus=1", "time=5"] and sweep.learning_rates == ["1e-3", "2e-3"]
    report = parse(shlex.split("report x --bands 4 --effect 1 --bands 8 --effect 2"))
    assert (report.bands, report.effect) == ([4, 8], [1.0, 2.0])
    assert parse(["sweep", "--workdir", "x", "--slurm"]).slurm == []


def test_the_home_folder_is_expanded_in_an_output():
    assert parse(["translate", "run", "--output=~/out.txt"]).output == Path.home() / "out.txt"
