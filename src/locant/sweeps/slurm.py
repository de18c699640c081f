"""Submits a sweep to Slurm: an array of tuning runs, an array of final runs, then the report."""

import os
import pickle
import shlex
import signal
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError
from submitit.helpers import DelayedSubmission
from submitit.slurm.slurm import _make_sbatch_string

from locant.config.schema import Count
from locant.config.values import checked
from locant.errors import InputError
from locant.runs.sweep import SweepFolder
from locant.sweeps.backlog import Backlog
from locant.sweeps.experiment import PlannedRun
from locant.sweeps.hardware import Share
from locant.sweeps.jobs import outstanding
from locant.sweeps.pool import Imports, Worker
from locant.sweeps.sbatch import MOST_REQUEUES, Options, Resources
from locant.sweeps.tuning import choose_rates
from locant.sweeps.worker import Runs, ScoringJob, load_plugins
from locant.system.files import write_bytes
from locant.system.terminal import note

_REPORT_MINUTES = 30
_SECONDS_BETWEEN_LOOKS = 0.5
# The order of the arrays, and the place of the logs, depend on these.
_RESERVED = {"dependency", "error", "output"}


class Cluster:
    """A Slurm cluster. `options` are sbatch's long options, with `time` in minutes."""

    def __init__(self, sweep: SweepFolder, options: Options, jobs: int | str | None) -> None:
        self._last_job: str | None = None
        self._sweep = SweepFolder(sweep.path.absolute())
        self._limit = {} if jobs is None else {"array_parallelism": checked("jobs", jobs, Count)}
        self._resources = Resources.of(options, _RESERVED)

    def submit(
        self, trials: Sequence[PlannedRun], finals: Sequence[PlannedRun], imports: Imports
    ) -> None:
        sweep, to_tune = self._sweep, outstanding(self._sweep, trials)
        if trials and not to_tune:
            finals = choose_rates(sweep, finals)
        # Until the rates are chosen, nobody knows which final runs are new.
        to_train = finals if to_tune else outstanding(sweep, finals)
        job = partial(ArrayJob, sweep, imports=imports, nodes=self._resources.nodes)
        tuning = [job(run) for run in to_tune]
        training = [job(run, awaiting_rates=finals if to_tune else ()) for run in to_train]
        # The report needs no GPU, and so need not queue for one.
        minutes, _, warning, options = self._resources
        light = {k: v for k, v in options.items() if "gpu" not in k and k != "gres"}

        self._queue("tuning runs", tuning, self._resources)
        self._queue("runs", training, self._resources)
        report = [partial(_report, sweep, imports)]
        self._queue("report", report, Resources(min(minutes, _REPORT_MINUTES), 1, warning, light))

    def dry_run(self, trials: Sequence[PlannedRun], finals: Sequence[PlannedRun]) -> str:
        """Tries the options out, and returns the script of the first array, if there is one."""
        self._resources.try_out()
        folder = _logs(self._sweep)
        if not (runs := len(outstanding(self._sweep, trials) or outstanding(self._sweep, finals))):
            return ""
        command = shlex.join([sys.executable, "-u", "-m", "submitit.core._submit", str(folder)])
        array: dict[str, Any] = {"map_count": runs} if runs > 1 else {}
        parameters = array | self._parameters(self._resources)
        return _make_sbatch_string(command, folder, **parameters)

    def _queue(self, name: str, tasks: Sequence[Callable[[], None]], resources: Resources) -> None:
        """Queues an array. It starts once all those queued before have ended, well or badly."""
        if not tasks:
            return
        executor = submitit.SlurmExecutor(_logs(self._sweep), max_num_timeout=MOST_REQUEUES)
        executor.update_parameters(**self._parameters(resources))
        try:
            self._last_job = executor.submit_array(tasks)[0].job_id.partition("_")[0]
        except FailedJobError as error:
            raise InputError(f"Slurm refused the {name}: {str(error).strip()}") from None
        note(f"Submitted the {name} as job {self._last_job}.")

    def _parameters(self, resources: Resources) -> dict[str, Any]:
        return {
            "job_name": "locant",
            "time": resources.minutes,
            "nodes": resources.nodes,
            "ntasks_per_node": 1,
            "signal_delay_s": resources.warning,
            # The other nodes would wait for good on a first one that has died.
            "srun_args": ["--kill-on-bad-exit=1", *resources.srun_flags()],
            "wckey": None,
            "stderr_to_stdout": True,
            "dependency": self._last_job and f"afterany:{self._last_job}",
            "additional_parameters": {"requeue": True, **resources.options},
            **self._limit,
        }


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
        # Slurm sends SIGTERM to cancel or pre-empt, and requeues a pre-empted job by itself.
        signal.signal(signal.SIGTERM, self._leave)
        node = int(os.environ["SLURM_NODEID"]) if self.nodes > 1 else None
        self._alone = Worker(self.sweep, Share(), self.imports)
        self._together = Worker(self.sweep, Share(), self.imports, node)
        try:
            self._follow() if node else self._lead()
        finally:
            self._save()

    def checkpoint(self) -> DelayedSubmission:
        """submitit calls this on Slurm's warning signal, and then requeues the job."""
        self._save()
        return DelayedSubmission(replace(self))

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
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        if runs := pickle.loads(self._order.read_bytes()):
            self._together.train(runs)

    @property
    def _order(self) -> Path:
        """The file in which the first node tells the others what to train, if anything."""
        job, restarts = os.environ["SLURM_JOB_ID"], os.environ.get("SLURM_RESTART_COUNT", 0)
        return _logs(self.sweep) / f"{job}_{restarts}_order.pkl"

    def _leave(self, number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)
        raise SystemExit(128 + number)

    def _save(self) -> None:
        for name in ("_alone", "_together"):
            if worker := getattr(self, name, None):
                worker.stop()
                worker.wait()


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
