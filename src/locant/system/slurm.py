"""Submits Python functions to Slurm through submitit, for single runs and for sweeps.

submitit is imported only when it is needed, because importing it closes all logging handlers.
"""

import copy
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from locant.errors import InputError, Interrupted, explain, shown, unknown
from locant.system.files import cache_root, json_hash
from locant.system.terminal import note

Options = Mapping[str, Any]
Function = Callable[[], object]

_MAX_REQUEUES, _REPORT_MINUTES = 50, 30
_DEFAULTS = {"time": 240, "nodes": 1, "warning": 90}
# Requeueing depends on these, and running one process on each node depends on ntasks*.
_RESERVED = {"array", "no-requeue", "signal", "wrap"}
# srun does not take these from sbatch in every version of Slurm.
_REPEATED_FOR_SRUN = {"cpus-per-task", "error", "output"}
# sbatch's long options, so that a machine with no Slurm can check them too.
_OPTIONS = """
    account acctg-freq batch bb bbf begin chdir cluster-constraint clusters comment constraint
    container container-id core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline
    delay-boot dependency distribution error exclude export export-file extra extra-node-info gid
    gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input
    job-name kill-on-invalid-dep licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu
    mem-per-gpu mincpus network nodefile nodelist nodes oom-kill-step open-mode output partition
    prefer priority profile qos reservation resv-ports segment sockets-per-node switches
    thread-spec threads-per-core time time-min tmp tres-bind tres-per-task uid wait-all-nodes wckey
"""
_SWITCHES = """
    contiguous exclusive get-user-env hold nice no-kill overcommit oversubscribe propagate reboot
    requeue spread-job use-min-nodes
"""


class Cluster:
    """Queues jobs one after another, and keeps their scripts and logs in `folder`.

    `options` are sbatch's long options, with `time` in minutes. `warning` is the number of seconds
    before the time limit at which a job saves and is requeued.
    """

    def __init__(self, folder: Path, options: Options, max_parallel: int | None = None) -> None:
        named = {name.replace("_", "-"): value for name, value in options.items()}
        self._options = {name: _checked(name, x) for name, x in (_DEFAULTS | named).items()}
        self._folder, self._max_parallel = folder.absolute(), max_parallel
        self._script_folder = _safe_alias(self._folder)
        self.nodes: int = self._options["nodes"]

    def submit(self, name: str, functions: Sequence[Function], report: bool = False) -> str:
        """Queues an array that starts once the previous one has ended, and returns its job ID.

        Each function is called on every node. It must save its work and raise on SIGTERM, and
        resume when it is called again. A `report` needs little time, one node and no GPU.
        """
        from submitit.core.utils import FailedJobError

        if not functions:
            return ""
        options = self._options
        if report:
            options = {key: x for key, x in options.items() if not re.search("gpu|gres", key)}
            options |= {"nodes": 1, "time": min(options["time"], _REPORT_MINUTES)}
        self._folder.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(self._script_folder):
            self._script_folder.parent.mkdir(parents=True, exist_ok=True)
            self._script_folder.symlink_to(self._folder)
        try:
            job = self._submit(self._script_folder, functions, options).job_id.partition("_")[0]
        except FailedJobError as error:
            raise InputError(f"Slurm refused the {name}: {' '.join(str(error).split())}") from None
        self._options["dependency"] = f"afterany:{job}"
        return job

    def dry_run(self, jobs: int = 1) -> str:
        """The batch script for this many jobs, which Slurm checks if there is one here."""
        script = self._script(max(jobs, 1))
        if _why_no_slurm():
            note("There is no Slurm here to ask, so only the options' names were checked.")
        elif (answer := _sbatch("--test-only", script=script)).returncode:
            raise InputError(f"Slurm refused the options: {' '.join(answer.stderr.split())}")
        return script if jobs else ""

    def _script(self, jobs: int) -> str:
        """submitit writes a script only as it submits, so it gets an sbatch that queues nothing."""
        cache_root().mkdir(parents=True, exist_ok=True)
        path = os.environ.get("PATH", os.defpath)
        # The space makes submitit quote this folder, so any other can be put in its place.
        with tempfile.TemporaryDirectory(prefix="dry run", dir=cache_root()) as scratch:
            for program in (Path(scratch, "sbatch"), Path(scratch, "srun")):
                program.write_text("#!/bin/sh\necho Submitted batch job 1\n")
                program.chmod(0o700)
            os.environ["PATH"] = scratch
            try:
                job = self._submit(Path(scratch), [print] * jobs, self._options)
            finally:
                os.environ["PATH"] = path
            quoted = str(self._script_folder).replace("'", "'\"'\"'")
            return job.paths.submission_file.read_text().replace(scratch, quoted)

    def _submit(self, folder: Path, functions: Sequence[Function], options: Options) -> Any:
        import submitit

        rest = {"requeue": True, **options}
        for_srun = [f"--{name}={rest[name]}" for name in sorted(rest.keys() & _REPEATED_FOR_SRUN)]
        executor = submitit.SlurmExecutor(folder, max_num_timeout=_MAX_REQUEUES)
        executor.update_parameters(
            job_name=rest.pop("job-name", "locant"),
            time=rest.pop("time"),
            nodes=rest.pop("nodes"),
            signal_delay_s=rest.pop("warning"),
            ntasks_per_node=1,
            array_parallelism=self._max_parallel or len(functions),
            wckey=None,
            stderr_to_stdout=True,
            setup=["export PYTHONSAFEPATH=1"],  # so that no local file shadows a package
            # If one node fails, the others would wait for it until the time limit.
            srun_args=["--kill-on-bad-exit=1", "--open-mode=append", *for_srun],
            additional_parameters=rest,
        )
        return executor.submit_array([Job(function) for function in functions])[0]


@dataclass
class Job:
    """Runs a function on one node, and lets it save before submitit requeues the job."""

    function: Function

    def __call__(self) -> None:
        warnings = []

        def on_warning(number: int, _: object) -> None:
            warnings.append(number)
            signal.raise_signal(signal.SIGTERM)

        # SIGTERM cancels or pre-empts a job. Slurm requeues a pre-empted job by itself.
        signal.signal(signal.SIGTERM, _interrupt_once)
        # SIGUSR2 warns of the time limit, and submitit's handler would requeue without a save.
        requeue = signal.signal(signal.SIGUSR2, on_warning)
        try:
            copy.copy(self.function)()  # a requeue pickles the original, so it must not change
        except (Exception, KeyboardInterrupt) as error:
            if warnings:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                signal.signal(signal.SIGUSR2, requeue)
                signal.raise_signal(signal.SIGUSR2)
            elif failure := explain(error):
                note(f"locant: {failure.message}")
                sys.exit(failure.exit_status)
            else:
                raise

    def checkpoint(self) -> Any:
        """What submitit runs after the requeue."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _interrupt_once(number: int, _: object) -> None:
    """Slurm sends SIGTERM twice, and the second must not cut the save short."""
    if not isinstance(sys.exception(), KeyboardInterrupt):
        raise Interrupted(number)


def require_slurm() -> None:
    if reason := _why_no_slurm():
        raise InputError(f"there is no Slurm here: {reason}. Leave out --slurm.")


def _why_no_slurm() -> str:
    if missing := [name for name in ("sbatch", "srun", "scontrol") if not shutil.which(name)]:
        return f"{missing[0]} was not found"
    ping = subprocess.run(["scontrol", "ping"], capture_output=True, text=True)
    return "" if "is UP" in ping.stdout else "`scontrol ping` finds no controller"


def _checked(name: str, value: Any) -> Any:
    if not f"{name}{value}".isprintable():
        raise InputError(f"Slurm's option {shown(name)} contains a line break or control code.")
    if name in _DEFAULTS:
        if not (str(value).isdecimal() and int(value) > 0):
            unit = {"time": " of minutes", "warning": " of seconds"}.get(name, "")
            raise InputError(f"Slurm's {name} must be a whole number{unit} above 0, not {value!r}.")
        return int(value)
    if name in _RESERVED or name.startswith("ntasks"):
        raise InputError(f"locant sets Slurm's option {name} itself. Leave it out.")
    if value is True and name in _OPTIONS.split():
        raise InputError(f"Slurm's option {name} needs a value, as in {name}=VALUE.")
    known = (_OPTIONS + _SWITCHES).split()
    # sbatch takes abbreviations, which would slip past the checks above.
    is_abbreviated = any(option.startswith(name) for option in [*known, *_RESERVED, "ntasks"])
    if name not in known and (is_abbreviated or not _sbatch_knows(name)):
        if value is True:
            raise InputError(f"--slurm takes options such as partition=gpu, not {name!r}.")
        raise unknown("Slurm option", name, known)
    return value


def _sbatch_knows(name: str) -> bool:
    """A newer Slurm, or a site's plug-in, may add options. sbatch stops at one that it lacks."""
    if not shutil.which("sbatch"):
        return False
    return "unrecognized option" not in _sbatch(f"--{name}=1", "--version").stderr


def _sbatch(*flags: str, script: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(["sbatch", *flags], input=script, capture_output=True, text=True)


def _safe_alias(folder: Path) -> Path:
    """The path by which a batch script names the folder: the folder itself, or a link to it.

    Slurm and submitit read `%` and `\\` in a path as syntax, and a line break ends a directive.
    """
    for path in (folder, cache_root() / "slurm" / json_hash(str(folder))[:16]):
        if str(path).isprintable() and not re.search(r"[%\\]", str(path)):
            return path
    raise InputError(
        f"a batch script cannot name {str(folder)!r} or a link to it in $LOCANT_CACHE, because "
        "both paths contain %, \\ or a line break. Choose another path for one of them."
    )
