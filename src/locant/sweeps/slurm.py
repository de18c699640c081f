"""Submits a sweep to Slurm: an array of tuning runs, an array of final runs, then the report."""

import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import submitit
from submitit.core.utils import FailedJobError
from submitit.helpers import DelayedSubmission

from locant.config.schema import Count
from locant.config.values import checked
from locant.errors import InputError
from locant.runs.sweep import SweepFolder
from locant.sweeps.backlog import Backlog
from locant.sweeps.experiment import PlannedRun
from locant.sweeps.hardware import Share
from locant.sweeps.jobs import outstanding
from locant.sweeps.pool import Imports, Worker
from locant.sweeps.tuning import choose_rates
from locant.terminal import note

Options = Mapping[str, Any]

_MINUTES, _REPORT_MINUTES = 240, 30
_MOST_TIME_LIMITS = 50
# Our own layout of one process a run, and of the logs, depends on these.
_RESERVED = {"array", "dependency", "error", "no-requeue", "nodes", "output", "signal"}


class Cluster:
    """A Slurm cluster. `options` are sbatch's long options, with `time` in minutes."""

    def __init__(self, sweep: SweepFolder, options: Options, jobs: int | str | None) -> None:
        _require_slurm()
        self._last_job: str | None = None
        self._sweep = SweepFolder(sweep.path.absolute())
        self._options = {name.replace("_", "-"): value for name, value in options.items()}
        for name in self._options:
            if name in _RESERVED or name.startswith("ntasks"):
                raise InputError(f"locant sets Slurm's option {name} itself.")
        minutes = self._options.pop("time", _MINUTES)
        self._minutes = checked("Slurm's time, in minutes,", minutes, Count)
        self._limit = {} if jobs is None else {"array_parallelism": checked("jobs", jobs, Count)}

    def submit(
        self, trials: Sequence[PlannedRun], finals: Sequence[PlannedRun], imports: Imports
    ) -> None:
        sweep, to_tune = self._sweep, outstanding(self._sweep, trials)
        if trials and not to_tune:
            finals = choose_rates(sweep, finals)
        # Until the rates are chosen, nobody knows which final runs are new.
        to_train = finals if to_tune else outstanding(sweep, finals)
        tuning = [ArrayJob(sweep, run, imports) for run in to_tune]
        training = [ArrayJob(sweep, run, imports, finals if to_tune else ()) for run in to_train]
        # The report needs no GPU, and so need not queue for one.
        light = {k: v for k, v in self._options.items() if "gpu" not in k and k != "gres"}

        self._queue("tuning runs", tuning, self._options, self._minutes)
        self._queue("runs", training, self._options, self._minutes)
        self._queue("report", [partial(_report, sweep)], light, min(self._minutes, _REPORT_MINUTES))

    def _queue(
        self, name: str, tasks: Sequence[Callable[[], None]], options: Options, minutes: int
    ) -> None:
        """Queues an array. It starts once all those queued before have ended, well or badly."""
        if not tasks:
            return
        executor = submitit.SlurmExecutor(
            self._sweep.path / "logs" / "slurm", max_num_timeout=_MOST_TIME_LIMITS
        )
        executor.update_parameters(
            job_name="locant",
            time=minutes,
            wckey=None,
            stderr_to_stdout=True,
            dependency=self._last_job and f"afterany:{self._last_job}",
            additional_parameters={"requeue": True, **options},
            **self._limit,
        )
        try:
            self._last_job = executor.submit_array(tasks)[0].job_id.partition("_")[0]
        except FailedJobError as error:
            raise InputError(f"Slurm refused the {name}: {str(error).strip()}") from None
        note(f"Submitted the {name} as job {self._last_job}.")


@dataclass
class ArrayJob:
    """One element of an array. A worker trains, so that its death can be recorded."""

    sweep: SweepFolder
    run: PlannedRun
    imports: Imports
    awaiting_rates: Sequence[PlannedRun] = ()

    def __call__(self) -> None:
        run = self.run
        if self.awaiting_rates:
            run = choose_rates(self.sweep, self.awaiting_rates)[self.awaiting_rates.index(run)]
        self._worker = Worker(self.sweep, Share(), self.imports)
        # Slurm sends SIGTERM to cancel or pre-empt, and requeues a pre-empted job by itself.
        signal.signal(signal.SIGTERM, self._leave)
        try:
            Backlog(self.sweep, [run]).work(self._worker.train)
        finally:
            self._save()

    def checkpoint(self) -> DelayedSubmission:
        """submitit calls this on Slurm's warning signal, and then requeues the job."""
        self._save()
        return DelayedSubmission(ArrayJob(self.sweep, self.run, self.imports, self.awaiting_rates))

    def _leave(self, number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)
        raise SystemExit(128 + number)

    def _save(self) -> None:
        if worker := getattr(self, "_worker", None):
            worker.stop()
            worker.wait()


def _require_slurm() -> None:
    if missing := [name for name in ("sbatch", "srun", "scontrol") if not shutil.which(name)]:
        raise InputError(f"there is no Slurm here: {missing[0]} was not found. Try --jobs.")
    ping = subprocess.run(["scontrol", "ping"], capture_output=True, text=True)
    if "is UP" not in ping.stdout:
        raise InputError("there is no Slurm here: `scontrol ping` finds no controller. Try --jobs.")


def _report(sweep: SweepFolder) -> None:
    from locant.report.writing import write_report  # slow, and no other task needs it

    print(write_report(sweep.path))
