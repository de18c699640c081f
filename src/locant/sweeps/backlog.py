"""The runs still to train, shared by a launcher's workers and with other launchers."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from locant.config.keys import differences
from locant.config.schema import Config
from locant.runs.folder import RunFolder
from locant.runs.sweep import Entry, Manifest, SweepFolder, all_entries
from locant.sweeps.claims import claim
from locant.sweeps.experiment import PlannedRun
from locant.terminal import note, warn

Runs = Sequence[tuple[Config, Path]]
# Returns the cause of a failure. Divergence is no failure: the run's own results record it.
Trainer = Callable[[Runs], str | None]

_SECONDS_BETWEEN_TRIES = 0.2


def has_ended(sweep: SweepFolder, run: PlannedRun) -> bool:
    return RunFolder(sweep.path / run.folder).results_for(run.config) is not None


def outstanding(sweep: SweepFolder, runs: Iterable[PlannedRun]) -> list[PlannedRun]:
    """The runs that have not ended, one for each folder."""
    return [run for run in {r.folder: r for r in runs}.values() if not has_ended(sweep, run)]


class Backlog:
    """A queue of runs, on which any number of threads may `work`."""

    def __init__(self, sweep: SweepFolder, runs: Iterable[PlannedRun], at_once: int = 1) -> None:
        self._sweep, self._at_once, self._lock = sweep, at_once, threading.Lock()
        self._waiting = deque(enumerate(outstanding(sweep, runs), start=1))
        self._total = len(self._waiting)
        self._closed = threading.Event()
        self._elsewhere: set[int] = set()

    def close(self) -> None:
        self._closed.set()

    def work(self, trainer: Trainer) -> None:
        """Trains until no run is left. One held elsewhere goes to the back: its process may die."""
        while not self._closed.is_set() and (group := self._take()):
            with ExitStack() as claims:
                ours = {}
                for number, run in group:
                    title = f"Run {number} of {self._total}: {run.variant}, {run.name}"
                    if claims.enter_context(claim(self._sweep.path / run.folder)):
                        ours[title] = run
                        continue
                    if number not in self._elsewhere:
                        self._elsewhere.add(number)
                        note(f"{title}, which another process is training")
                    with self._lock:
                        self._waiting.append((number, run))
                self._train(ours, trainer)
            if not ours:
                self._closed.wait(_SECONDS_BETWEEN_TRIES)

    def _take(self) -> list[tuple[int, PlannedRun]]:
        """The next run, and those that can share its step."""
        with self._lock:
            alike = (item for item in self._waiting if _share_a_step(item[1], self._waiting[0][1]))
            group = list(islice(alike, self._at_once))
            for item in group:
                self._waiting.remove(item)
        return group

    def _train(self, claimed: dict[str, PlannedRun], trainer: Trainer) -> None:
        sweep, runs = self._sweep, []
        for title, run in claimed.items():
            failed = any("error" in entry for entry in _entries(sweep.manifest(), run))
            if not (failed or has_ended(sweep, run)):
                note(title)
                runs.append(run)
        failure = trainer([(run.config, sweep.path / run.folder) for run in runs]) if runs else None
        if failure and len(runs) > 1:  # so that only the run at fault fails
            for title, run in claimed.items():
                self._train({title: run}, trainer)
            return
        for run in runs:
            if failure and not has_ended(sweep, run):
                with sweep.editing() as manifest:
                    for entry in _entries(manifest, run):
                        entry["error"] = failure
                warn(f"{run.variant}, {run.name}: the run failed: {failure}")
            elif cause := (RunFolder(sweep.path / run.folder).results() or {}).get("cause"):
                warn(f"{run.variant}, {run.name}: {cause}")


def _share_a_step(run: PlannedRun, other: PlannedRun) -> bool:
    return differences(run.config, other.config).keys() <= {"seed", "train.learning_rate"}


def _entries(manifest: Manifest, run: PlannedRun) -> list[Entry]:
    return [entry for entry in all_entries(manifest) if entry["folder"] == run.folder]
