"""The runs still to train or score, shared by a launcher's workers and with other launchers."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import islice

from locant.config.keys import differences
from locant.runs.folder import RunFolder
from locant.runs.sweep import Entry, Manifest, SweepFolder, all_entries, weights_of
from locant.sweeps.claims import claim
from locant.sweeps.experiment import PlannedRun
from locant.sweeps.forks import can_be_copied, fork, leads_to
from locant.sweeps.jobs import due_scorings, must_train, outstanding, scoring_job
from locant.sweeps.worker import Runs
from locant.system.terminal import note, warn

# Returns the cause of a failure. Divergence is no failure: the run's own results record it.
Trainer = Callable[[Runs], str | None]

_SECONDS_BETWEEN_TRIES = 0.2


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
                for title, run in ours.items():
                    self._score(title, run, trainer)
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
            if must_train(sweep, run) and not self._has_failed(run.folder):
                note(title + self._fork(run))
                runs.append(run)
        failure = trainer([(run.config, sweep.path / run.folder) for run in runs]) if runs else None
        if failure and len(runs) > 1:  # so that only the run at fault fails
            for title, run in claimed.items():
                self._train({title: run}, trainer)
            return
        for run in runs:
            if failure and must_train(sweep, run):
                self._record(run.folder, failure)
                warn(f"{run.variant}, {run.name}: the run failed: {failure}")
            elif cause := (RunFolder(sweep.path / run.folder).results() or {}).get("cause"):
                warn(f"{run.variant}, {run.name}: {cause}")

    def _score(self, title: str, run: PlannedRun, trainer: Trainer) -> None:
        for scoring in due_scorings(self._sweep, run):
            if self._closed.is_set() or self._has_failed(scoring.folder):
                continue
            note(f"{title}: scoring its weights, in {scoring.folder}")
            if failure := trainer([scoring_job(self._sweep, run, scoring)]):
                self._record(scoring.folder, failure)
                warn(f"{run.variant}, {run.name}: the scoring failed: {failure}")

    def _fork(self, run: PlannedRun) -> str:
        """Gives a new run its parent's training, if it has one, and says so."""
        parent, child = (RunFolder(self._sweep.path / each) for each in (run.parent, run.folder))
        if not run.parent or (child.path / "run.json").exists():
            return ""
        if not (can_be_copied(parent) and leads_to(parent.config(), run.config)):
            return ""
        fork(parent, child)
        return f", from a copy of {run.parent}"

    def _has_failed(self, folder: str) -> bool:
        return any("error" in entry for entry in _entries(self._sweep.manifest(), folder))

    def _record(self, folder: str, failure: str) -> None:
        with self._sweep.editing() as manifest:
            for entry in _entries(manifest, folder):
                entry["error"] = failure


def _share_a_step(run: PlannedRun, other: PlannedRun) -> bool:
    return differences(run.config, other.config).keys() <= {"seed", "train.learning_rate"}


def _entries(manifest: Manifest, folder: str) -> list[Entry]:
    """Those whose scores or weights are in the folder."""
    return [e for e in all_entries(manifest) if folder in (e["folder"], weights_of(e))]
