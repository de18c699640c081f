"""The program of a worker process: trains the runs that it reads from stdin, one by one.

It saves and exits on SIGTERM, and when stdin closes, as it does when the launcher dies.
JAX loads only once the worker is on its own cores.
"""

import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO, NamedTuple

from locant.config.schema import Config
from locant.errors import LocantError
from locant.system.devices import keep_freed_memory


class ScoringJob(NamedTuple):
    config: Config
    path: Path
    weights: str  # the path from there to the run whose weights are scored


Runs = Sequence[tuple[Config, Path]] | Sequence[ScoringJob]


class Request(NamedTuple):
    runs: Runs
    log: Path
    plugins: list[str]
    joins: bool = False  # the workers on a Slurm job's other nodes


def train_here(runs: Runs) -> str | None:
    """Trains or scores the runs in this process, and returns the cause if they fail."""
    from locant.inference.scoring import score_run
    from locant.training.run import train_seeds

    try:
        if isinstance(runs[0], ScoringJob):
            score_run(*runs[0])
        else:
            train_seeds([(run[0], run[1]) for run in runs])
    except LocantError as error:
        return str(error)
    except Exception as error:
        traceback.print_exc()
        return repr(error)
    return None


def serve(cores: list[int]) -> None:
    keep_freed_memory()
    if cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    _stop_once_on({signal.SIGTERM, signal.SIGUSR2})  # Slurm sends these to all of a job's processes
    requests: SimpleQueue[Request] = SimpleQueue()
    pipe, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    threading.Thread(target=_listen, args=(pipe, requests), daemon=True).start()

    loaded: set[str] = set()
    while True:
        request = requests.get()
        with request.log.open("ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        try:
            load_plugins([plugin for plugin in request.plugins if plugin not in loaded])
            loaded.update(request.plugins)
            cause = (_train_together if request.joins else train_here)(request.runs)
        except LocantError as error:
            cause = str(error)
        except KeyboardInterrupt as stop:
            print(f"Stopped. {stop}", flush=True)
            signal.raise_signal(signal.SIGINT)
        print(f"The run failed: {cause}" if cause else "The run has ended.", flush=True)
        pickle.dump(cause, answers)


def _train_together(runs: Runs) -> str | None:
    from locant.system import hosts

    hosts.join(None, None, None)
    if (cause := train_here(runs)) is None:
        hosts.leave()
    return cause


def load_plugins(plugins: list[str]) -> None:
    from locant.plugins.loading import load

    for plugin in plugins:
        load(plugin)


def _listen(pipe: BinaryIO, requests: SimpleQueue[Request]) -> None:
    try:
        while True:
            requests.put(pickle.load(pipe))
    except (EOFError, pickle.UnpicklingError):
        os.kill(os.getpid(), signal.SIGTERM)


def _stop_once_on(numbers: set[signal.Signals]) -> None:
    """Turns any number of requests into one SIGINT, since a second would cut the save short.

    Outside the training loop there is nothing to save, and SIGINT ends the process at once.
    """

    def relay() -> None:
        signal.sigwait(numbers)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    threading.Thread(target=relay, daemon=True).start()


if __name__ == "__main__":
    # A request holds the classes of the module by its name, which are not those of __main__.
    from locant.sweeps import worker

    worker.serve([int(core) for core in sys.argv[1:]])
