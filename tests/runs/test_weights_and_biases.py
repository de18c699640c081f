import json
import socket
import subprocess
import sys

import pytest

import locant
from locant.config.load import resolve
from locant.errors import InputError
from tests.support.micro import assert_same_state, logged

OFFLINE = {"MODE": "offline", "ERROR_REPORTING": "false", "BASE_URL": "http://127.0.0.1:9"}
OFFLINE |= {"X_DISABLE_STATS": "true"}  # the monitor may look for a cloud's metadata server


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    folders = {f"{name}_DIR": str(tmp_path / name) for name in ("CACHE", "CONFIG", "DATA")}
    for name, value in (OFFLINE | folders).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    module = pytest.importorskip("wandb")
    yield module
    module.teardown()


@pytest.mark.slow
def test_a_sweep_is_a_group(wandb, micro, finished_run, tmp_path, monkeypatch):
    monkeypatch.setattr("locant.sweeps.launch.write_report", lambda folder: "")
    seen, finish = [], wandb.Run.__exit__

    def finishing(run, *given):
        seen.append((run.id, run.group, run.name, run.config["seed"], dict(run.summary)))
        finish(run, *given)

    monkeypatch.setattr(wandb.Run, "__exit__", finishing)
    experiment = locant.Experiment(base=micro, variants={"a": {}}, seeds=2)
    for steps in (10, 20):
        overrides = {"train.wandb": "positions", "train.steps": steps}
        locant.sweep(experiment, tmp_path / "study", overrides=overrides)

    ids, groups, names, seeds, summaries = zip(*seen, strict=True)
    assert ids[:2] == ids[2:] and ids[0] != ids[1]
    assert len(set(groups)) == 1 and groups[0].startswith("study-")
    assert (names[:2], seeds[:2]) == (("a/seed-0", "a/seed-1"), (0, 1))
    run = tmp_path / "study/runs/a/seed-0"
    assert summaries[2]["dev_loss"] == logged(run)[-1]["dev_loss"]
    results = json.loads((run / "results.json").read_text())
    assert summaries[2]["test"]["chrf"] == results["test"]["chrf"]
    assert len(list(run.glob("wandb/offline-run-*/*.wandb"))) == 2
    assert_same_state(run, finished_run)


@pytest.mark.slow
def test_nothing_about_the_machine_is_sent(wandb, micro, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    git = ["git", "-c", "user.name=A", "-c", "user.email=private@example.org"]
    for words in ("init", "remote add origin ssh://private/r", "commit --allow-empty -m a"):
        subprocess.run([*git, *words.split()], check=True, capture_output=True)
    monkeypatch.setattr(sys, "argv", ["private-program.py", "--private-flag"])
    monkeypatch.setattr(socket, "gethostname", lambda: "private-host")
    monkeypatch.setenv("USER", "private-user")
    locant.train(resolve(micro, {"train.wandb": "positions"}), tmp_path / "private-folder/run")
    wandb.teardown()

    # `wandb sync` uploads the log of records and the folder files/.
    [offline] = tmp_path.glob("private-folder/run/wandb/offline-run-*")
    files = [*offline.glob("*.wandb"), *offline.glob("files/**/*")]
    sent = b"".join(file.read_bytes() for file in files if file.is_file())
    assert b"dev_loss" in sent and b"sinusoidal" in sent
    for secret in ("private", str(tmp_path.parent), str(micro.parent), sys.prefix):
        assert secret.encode() not in sent


@pytest.mark.slow
def test_a_path_in_a_variants_label_is_not_sent(wandb, micro, tmp_path, monkeypatch):
    monkeypatch.setattr("locant.sweeps.launch.write_report", lambda folder: "")
    experiment = locant.Experiment(base=micro, variants={"data.train=/home/private/a": {}}, seeds=1)
    locant.sweep(experiment, tmp_path / "study", overrides={"train.wandb": "positions"})
    wandb.teardown()
    [log] = tmp_path.glob("study/runs/*private*/seed-0/wandb/offline-run-*/*.wandb")
    assert b"/seed-0" in log.read_bytes() and b"private" not in log.read_bytes()


def test_without_the_extra(micro, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match="needs the extra `wandb`"):
        locant.train(resolve(micro, {"train.wandb": "positions"}), tmp_path / "run")
    assert not (tmp_path / "run").exists()
