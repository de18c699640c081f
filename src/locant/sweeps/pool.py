"""A launcher's side of its worker processes."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from locant.errors import Interrupted
from locant.runs.sweep import SweepFolder
from locant.sweeps.backlog import Backlog
from locant.sweeps.experiment import PlannedRun
from locant.sweeps.hardware import Share
from locant.sweeps.status import headline, trainings
from locant.sweeps.worker import Request, Runs
from locant.system.terminal import note, progress_bar

_SECONDS_BETWEEN_VIEWS = 2


class Imports(NamedTuple):
    """What lets another process find the launcher's modules and plug-ins."""

    path: list[str]
    plugins: list[str]
    metrics: tuple[str, ...] = ()  # the names of those that they register


class Worker:
    """One process for run after run, so that JAX loads once and programs compile once."""

    def __init__(
        self, sweep: SweepFolder, share: Share, imports: Imports, node: int | None = None
    ) -> None:
        """Given its `node` in a Slurm job, it trains together with the other nodes' workers."""
        self._sweep, self._share, self._imports, self._node = sweep, share, imports, node
        self._process: subprocess.Popen[bytes] | None = None
        self._stopping = False
        self._lock = threading.RLock()

    def train(self, runs: Runs) -> str | None:
        """Trains the runs together, in the first one's log, and returns the cause of a failure."""
        name, joins = runs[0][1].relative_to(self._sweep.path), self._node is not None
        suffix = f".node-{self._node}.log" if self._node else ".log"
        log = self._sweep.path / "logs" / f"{name}{suffix}"
        log.parent.mkdir(parents=True, exist_ok=True)
        with self._lock:
            if self._stopping:
                raise Interrupted(signal.SIGTERM)
            if self._process is None or self._process.poll() is not None:
                self._process = self._start(log)
            process = self._process
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):
                pickle.dump(Request(runs, log, self._imports.plugins, joins), process.stdin)
        try:
            cause = pickle.load(process.stdout)
        except EOFError:
            cause = f"{_cause_of_death(process.wait())}. See {log}."
            if self._stopping:
                raise Interrupted(signal.SIGTERM) from None
        if cause:  # a failure can leave a device unusable, so the next run gets a new process
            process.stdin.close()
            process.wait()
        return cause

    def stop(self) -> None:
        """Tells the process to save and exit."""
        with self._lock:
            self._stopping = True
            if self._process and self._process.stdin:
                self._process.stdin.close()

    def wait(self) -> None:
        if self._process:
            self._process.wait()

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    def _start(self, log: Path) -> subprocess.Popen[bytes]:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(self._imports.path)}
        if self._share.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = self._share.gpus
        with log.open("ab") as errors:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "locant.sweeps.worker", *map(str, self._share.cores)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment,
                start_new_session=True,  # Ctrl-C reaches only the launcher, which passes it on
            )


class Pool:
    """A launcher's workers. Leaving its block stops them, and waits while they save."""

    def __init__(self, sweep: SweepFolder, shares: Sequence[Share], imports: Imports) -> None:
        self._sweep = sweep
        self._workers = [Worker(sweep, share, imports) for share in shares]
        self._threads = ThreadPoolExecutor(len(shares))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            for worker in self._workers:
                worker.stop()
            for worker in self._workers:
                worker.wait()
        finally:  # a second Ctrl-C does not wait
            for worker in self._workers:
                worker.kill()
            self._threads.shutdown()

    def train(self, runs: Sequence[PlannedRun], at_once: int) -> None:
        backlog = Backlog(self._sweep, runs, at_once)
        runs = list({run.folder: run for run in runs if not run.source}.values())
        folders = {run.folder for run in runs}
        try:
            busy = {self._threads.submit(backlog.work, worker.train) for worker in self._workers}
            with progress_bar("Sweep", sum(run.config.train.steps for run in runs)) as show:
                while busy:
                    done, busy = wait(busy, _SECONDS_BETWEEN_VIEWS, FIRST_EXCEPTION)
                    for thread in done:
                        thread.result()
                    now = [s for s in trainings(self._sweep) if s.folder in folders]
                    show(sum(s.steps - s.steps_left for s in now), headline(now) or "scoring")
        except KeyboardInterrupt:
            note("Stopping: each run saves first.")
            raise
        finally:
            backlog.close()


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"its worker exited with status {status}"
    if status == -signal.SIGINT:
        return "its worker was told to stop"
    hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
    return f"its worker was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
