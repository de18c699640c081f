"""Writes a run's checkpoints while it trains on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy

from locant.config.schema import TrainConfig
from locant.training.checkpoints import Checkpoints
from locant.training.progress import Progress
from locant.training.step import State


class Saver:
    """One checkpoint at a time, in a thread. `publish` follows each, for a run in a store."""

    def __init__(self, checkpoints: Checkpoints, publish: Callable[[], None]) -> None:
        self._checkpoints, self._publish = checkpoints, publish
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def save(self, state: State, progress: Progress, train: TrainConfig, last: bool) -> None:
        """The `last` before a stop has nothing to overlap, and is whole when this returns."""
        self.wait()
        if last:
            self._write(state, progress, train)
        else:
            self._writing = self._thread.submit(self._write, state, deepcopy(progress), train)

    def wait(self) -> None:
        """Returns once nothing is being written, and raises the error of a save that failed."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def check(self) -> None:
        """As `wait`, but only if that takes no time."""
        if self._writing and self._writing.done():
            self.wait()

    def close(self) -> None:
        self._thread.shutdown()

    def _write(self, state: State, progress: Progress, train: TrainConfig) -> None:
        self._checkpoints.save(state, progress, train)
        self._publish()
