import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from locant.config.schema import TrainConfig
from locant.errors import InputError, LocantError
from locant.training.checkpoints import Checkpoints
from locant.training.optimiser import learning_rate
from locant.training.progress import Progress
from locant.training.step import State
from tests.support.micro import assert_same_state, logged


def save(folder, steps, train, criteria=None):
    """Each checkpoint's weights equal its step."""
    checkpoints = Checkpoints(folder)
    for step in steps:
        known = {s: [value] for s, value in (criteria or {}).items() if s <= step}
        progress = Progress(step=step, criteria=known)
        checkpoints.save(State.initial({"w": np.full(3, step, np.float32)}), progress, train)
    return checkpoints, progress


def test_averaging_takes_the_last_steps_by_number(tmp_path):
    train = TrainConfig(checkpoint_every=10, eval_every=10, average_last=2)
    checkpoints, progress = save(tmp_path, [10, 70, 80, 90, 100], train, criteria={10: 1})
    params = checkpoints.mean(steps := checkpoints.chosen("average", train, progress))
    assert steps == [90, 100] and params["w"].tolist() == [95, 95, 95]

    # The best checkpoint is still there, but must not stand in for those that are gone.
    more = TrainConfig(checkpoint_every=10, average_last=5)
    with pytest.raises(InputError, match=r"only \[80, 90, 100\]"):
        checkpoints.chosen("average", more, progress)


def test_a_stop_on_the_way_joins_neither_the_average_nor_the_best(tmp_path):
    train = TrainConfig(checkpoint_every=10, eval_every=10, average_last=2)
    criteria = {10: 3, 20: 1, 30: 1, 40: 1, 47: 9, 50: 2}
    checkpoints, progress = save(tmp_path, [10, 20, 30, 40, 47], train, criteria)
    assert checkpoints.chosen("best", train, progress) == [47]
    checkpoints, progress = save(tmp_path, [50], train, criteria)
    assert checkpoints.chosen("best", train, progress) == [10]
    assert checkpoints.chosen("average", train, progress) == [40, 50]
    assert checkpoints.steps() == [10, 30, 40, 47, 50]


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def largest(folder):
    return max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


DAMAGE = {
    "flipped weights": lambda step: flip_a_byte(largest(step / "weights")),
    "cut optimizer": lambda step: largest(step / "optimizer").write_bytes(b"cut"),
    "edited progress": lambda step: flip_a_byte(step / "progress.json"),
    "no progress": lambda step: (step / "progress.json").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_falls_back(micro, finished_run, run_copy, command, damage):
    DAMAGE[damage](run_copy / "checkpoints" / "20")
    (run_copy / "results.json").unlink()
    status, _, errors = command("train", "--config", micro, "--workdir", run_copy)
    assert status == 0 and "20 is damaged" in errors and "resuming after step 15" in errors
    assert_same_state(run_copy, finished_run)
    assert logged(run_copy) == logged(finished_run)
    assert (run_copy / "checkpoints" / "20.damaged").exists()


def test_with_no_whole_checkpoint_training_does_not_start_over(tmp_path):
    checkpoints, _ = save(tmp_path, [1], TrainConfig())
    (tmp_path / "1" / "progress.json").unlink()
    with pytest.raises(LocantError, match="damaged"):
        checkpoints.latest()


LOCANT_WITH_SMALL_FILES = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))
import locant.__main__
"""


@pytest.mark.slow
def test_a_failed_save_fails_the_run_and_spares_the_last(micro, run_copy):
    words = "train", "--config", micro, "--config.train.steps=21", "--workdir", run_copy
    result = subprocess.run(
        [sys.executable, "-B", "-c", LOCANT_WITH_SMALL_FILES, *words],
        env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "could not save" in result.stderr and "File too large" in result.stderr
    assert Checkpoints(run_copy / "checkpoints").latest()[1].step == 20
    assert not (run_copy / "results.json").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(micro, finished_run, tmp_path, command, monkeypatch, number):
    def rate_with_a_signal(train, step):
        if step == 8 and not sent:
            sent.append(signal.raise_signal(number))
        return learning_rate(train, step)

    sent = []
    monkeypatch.setattr("locant.training.loop.learning_rate", rate_with_a_signal)
    arguments = "train", "--config", micro, "--workdir", tmp_path
    status, _, errors = command(*arguments)
    assert status == 128 + number and "Saved step 8. Run the same command to go on." in errors

    if number == signal.SIGTERM:
        assert command(*arguments, "--config.train.steps=8")[0] == 0
        assert logged(tmp_path)[-1]["step"] == 8 and "dev_bleu" in logged(tmp_path)[-1]
    assert command(*arguments)[0] == 0
    assert_same_state(tmp_path, finished_run)
    assert [row for row in logged(tmp_path) if row["step"] != 8] == logged(finished_run)
