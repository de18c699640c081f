"""Submits a sweep to Slurm: an array of tuning runs, an array of final runs, then the report."""

import os
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from locant.config.schema import Count
from locant.config.values import checked
from locant.runs.sweep import SweepFolder
from locant.sweeps.backlog import Backlog
from locant.sweeps.experiment import PlannedRun
from locant.sweeps.hardware import Share
from locant.sweeps.jobs import outstanding
from locant.sweeps.pool import Imports, Worker
from locant.sweeps.tuning import choose_rates
from locant.sweeps.worker import Runs, ScoringJob, load_plugins
from locant.system.files import write_bytes
from locant.system.slurm import Cluster, Options
from locant.system.terminal import note

_POLL_SECONDS = 0.5


class SweepCluster:
    """`options` are sbatch's long options, with `time` in minutes."""

    def __init__(self, sweep: SweepFolder, options: Options, jobs: int | str | None) -> None:
        self._sweep = SweepFolder(sweep.path.absolute())
        max_parallel = None if jobs is None else checked("jobs", jobs, Count)
        self._cluster = Cluster(_logs(self._sweep), options, max_parallel)

    def submit(
        self, trials: Sequence[PlannedRun], finals: Sequence[PlannedRun], imports: Imports
    ) -> None:
        sweep, to_tune = self._sweep, outstanding(self._sweep, trials)
        if trials and not to_tune:
            finals = choose_rates(sweep, finals)
        # Until the rates are chosen, nobody knows which final runs are new.
        to_train = finals if to_tune else outstanding(sweep, finals)
        job = partial(ArrayJob, sweep, imports=imports, nodes=self._cluster.nodes)
        arrays: dict[str, list[Callable[[], None]]] = {
            "tuning runs": [job(run) for run in to_tune],
            "runs": [job(run, awaiting_rates=finals if to_tune else ()) for run in to_train],
            "report": [partial(_report, sweep, imports)],
        }
        for name, functions in arrays.items():
            if number := self._cluster.submit(name, functions, report=name == "report"):
                note(f"Submitted the {name} as job {number}.")

    def dry_run(self, trials: Sequence[PlannedRun], finals: Sequence[PlannedRun]) -> str:
        """Checks the options, and returns the script of the first array, if there is one."""
        runs = outstanding(self._sweep, trials) or outstanding(self._sweep, finals)
        return self._cluster.dry_run(len(runs))


@dataclass
class ArrayJob:
    """One element of an array, on each of its nodes. A worker trains, so that its death is seen.

    The first node claims the run and records its outcome. The others only join it to train.
    """

    sweep: SweepFolder
    run: PlannedRun
    imports: Imports
    awaiting_rates: Sequence[PlannedRun] = ()
    nodes: int = 1

    def __call__(self) -> None:
        node = int(os.environ["SLURM_NODEID"]) if self.nodes > 1 else None
        self._alone = Worker(self.sweep, Share(), self.imports)
        self._together = Worker(self.sweep, Share(), self.imports, node)
        try:
            self._follow() if node else self._lead()
        finally:
            for worker in (self._alone, self._together):
                worker.stop()
                worker.wait()

    def _lead(self) -> None:
        run = self.run
        if self.awaiting_rates:
            _load_metric(self.sweep, self.imports)
            run = choose_rates(self.sweep, self.awaiting_rates)[self.awaiting_rates.index(run)]
        Backlog(self.sweep, [run]).work(self._train)
        if self.nodes > 1 and not self._order.exists():
            write_bytes(self._order, pickle.dumps([]))

    def _train(self, runs: Runs) -> str | None:
        if self.nodes == 1 or isinstance(runs[0], ScoringJob):
            return self._alone.train(runs)
        write_bytes(self._order, pickle.dumps(runs))
        cause = self._together.train(runs)
        self._together.stop()  # it holds the devices that scoring needs
        self._together.wait()
        return cause

    def _follow(self) -> None:
        # Listing the folder makes a network file system look again.
        while self._order not in self._order.parent.iterdir():
            time.sleep(_POLL_SECONDS)
        if runs := pickle.loads(self._order.read_bytes()):
            self._together.train(runs)

    @property
    def _order(self) -> Path:
        """The file in which the first node tells the others what to train, if anything."""
        job, restarts = os.environ["SLURM_JOB_ID"], os.environ.get("SLURM_RESTART_COUNT", 0)
        return _logs(self.sweep) / f"{job}_{restarts}_order.pkl"


def _logs(sweep: SweepFolder) -> Path:
    return sweep.path / "logs" / "slurm"


def _load_metric(sweep: SweepFolder, imports: Imports) -> None:
    """Runs the plug-ins in this process too, if it needs one of them for the sweep's metric."""
    if sweep.manifest()["metric"] in imports.metrics:
        sys.path += imports.path
        load_plugins(imports.plugins)


def _report(sweep: SweepFolder, imports: Imports) -> None:
    from locant.report.writing import write_report  # slow, and no other task needs it

    _load_metric(sweep, imports)
    print(write_report(sweep.path))
