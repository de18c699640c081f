import threading

import pytest

import locant
from locant.errors import LocantError
from locant.training.checkpoints import Checkpoints
from locant.training.devices import DataParallel
from tests.support.micro import assert_same_state


def test_steps_go_on_while_a_checkpoint_is_written(micro, finished_run, tmp_path, monkeypatch):
    step, write, reached, saved = DataParallel.step, Checkpoints.write, threading.Event(), []

    def stepping(self, state, fed, seed, number, rate):
        if number == 9:
            reached.set()
        return step(self, state, fed, seed, number, rate)

    def writing(self, items, progress):
        assert reached.wait(120), "the loop waits for the checkpoint of step 5"
        saved.append(progress.step)
        write(self, items, progress)

    monkeypatch.setattr(DataParallel, "step", stepping)
    monkeypatch.setattr(Checkpoints, "write", writing)
    locant.train(micro, tmp_path)
    assert saved == [5, 10, 15, 20]
    assert_same_state(tmp_path, finished_run)


def test_a_save_that_fails_behind_the_loop_fails_the_run(micro, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("locant.training.checkpoints.checkpointer", full)
    with pytest.raises(LocantError, match=r"could not save .*5: No space"):
        locant.train(micro, tmp_path)
    assert not (tmp_path / "results.json").exists()
