"""What locant asks of Slurm: a job's options, checked, and the script of a single run."""

import shlex
import shutil
import subprocess
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

from locant.config.schema import Count
from locant.config.values import checked
from locant.errors import InputError, unknown
from locant.system.terminal import note

Options = Mapping[str, Any]

MOST_REQUEUES = 50
_MINUTES, _SECONDS_OF_WARNING = 240, 90
# One process on each node, and requeueing, depend on these.
_RESERVED = {"array", "no-requeue", "signal", "wrap"}
# sbatch's long options, so that a machine with no Slurm can check them too.
_OPTIONS = """
    account acctg-freq batch bb bbf begin chdir cluster-constraint clusters comment constraint
    container container-id contiguous core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task
    deadline delay-boot dependency distribution error exclude exclusive export export-file extra
    extra-node-info get-user-env gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket
    gpus-per-task gres gres-flags hint hold input job-name kill-on-invalid-dep licenses mail-type
    mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network nice no-kill nodefile
    nodelist nodes oom-kill-step open-mode output overcommit oversubscribe partition prefer priority
    profile propagate qos reboot requeue reservation resv-ports segment sockets-per-node spread-job
    switches thread-spec threads-per-core time time-min tmp tres-bind tres-per-task uid
    use-min-nodes wait-all-nodes wckey
"""
_KNOWN = _OPTIONS.split()
_SWITCHES = {"contiguous", "exclusive", "get-user-env", "hold", "nice", "no-kill", "overcommit"}
_SWITCHES |= {"oversubscribe", "propagate", "reboot", "requeue", "spread-job", "use-min-nodes"}


class Resources(NamedTuple):
    """What one run asks for."""

    minutes: int
    nodes: int
    warning: int  # seconds before the time limit at which the run saves
    options: dict[str, Any]  # sbatch's other long options

    @classmethod
    def of(cls, given: Options, reserved: Collection[str] = ()) -> Self:
        options = {name.replace("_", "-"): value for name, value in given.items()}
        warning = checked("Slurm's warning", options.pop("warning", _SECONDS_OF_WARNING), Count)
        for name in options:
            if name in {*_RESERVED, *reserved} or name.startswith("ntasks"):
                raise InputError(f"locant sets Slurm's option {name} itself.")
            if name not in _KNOWN and not _is_of_this_site(name):
                if options[name] is True:
                    raise InputError(f"--slurm takes options such as partition=gpu, not {name!r}.")
                raise unknown("Slurm option", name, _KNOWN)
            if options[name] is True and name in _KNOWN and name not in _SWITCHES:
                raise InputError(f"Slurm's option {name} needs a value, as in {name}=VALUE.")
        minutes = checked("Slurm's time, in minutes,", options.pop("time", _MINUTES), Count)
        nodes = checked("Slurm's nodes", options.pop("nodes", 1), Count)
        return cls(minutes, nodes, warning, options)

    def try_out(self) -> None:
        """Refuses what Slurm could not start as things stand. Nothing is queued."""
        if missing_slurm():
            note("There is no Slurm here to ask, so only the options' names were checked.")
            return
        answer = _sbatch(["--test-only", *self.flags()], "#!/bin/bash\ntrue\n")
        if answer.returncode:
            raise InputError(f"Slurm refused the options: {_reason(answer)}")

    def flags(self) -> list[str]:
        layout = {"time": self.minutes, "nodes": self.nodes, "ntasks-per-node": 1}
        return [_flag(name, value) for name, value in (layout | self.options).items()]

    def srun_flags(self) -> list[str]:
        """Slurm 22.05 and 23.02 do not pass this one on from sbatch."""
        return [_flag(*option) for option in self.options.items() if option[0] == "cpus-per-task"]


def run_script(command: Sequence[str], resources: Resources) -> str:
    """A batch script for a command that saves on SIGTERM, and resumes when it is run again."""
    ours = ["--job-name=locant", "--open-mode=append", "--requeue"]
    flags = [*ours, f"--signal=TERM@{resources.warning}", *resources.flags()]
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {shlex.quote(flag)}" for flag in flags),
        "",
        shlex.join(["srun", *resources.srun_flags(), *command]),
        "status=$?",
        "# Near the time limit, SIGTERM makes the run save. A cancelled job is not RUNNING.",
        f"if ((status == 143 && ${{SLURM_RESTART_COUNT:-0}} < {MOST_REQUEUES})) &&",
        '    [[ $(squeue --noheader --jobs "$SLURM_JOB_ID" --format %T) == RUNNING ]]; then',
        '    scontrol requeue "$SLURM_JOB_ID"',
        "fi",
        "exit $status",
    ]
    return "".join(f"{line}\n" for line in lines)


def submit(script: str) -> str:
    """Queues a batch script, and returns the job's number."""
    answer = _sbatch(["--parsable"], script)
    if answer.returncode:
        raise InputError(f"Slurm refused the run: {_reason(answer)}")
    return answer.stdout.strip().partition(";")[0]


def require_slurm() -> None:
    if missing := missing_slurm():
        raise InputError(f"there is no Slurm here: {missing}. Leave out --slurm.")


def missing_slurm() -> str:
    """Why no job can be submitted from this machine, or ""."""
    if missing := [name for name in ("sbatch", "srun", "scontrol") if not shutil.which(name)]:
        return f"{missing[0]} was not found"
    ping = subprocess.run(["scontrol", "ping"], capture_output=True, text=True)
    return "" if "is UP" in ping.stdout else "`scontrol ping` finds no controller"


def _is_of_this_site(name: str) -> bool:
    """Whether the sbatch at hand knows the option: a newer Slurm or a plug-in may add some."""
    if not shutil.which("sbatch"):
        return False
    # It reads its flags in order, and stops at one that it cannot match.
    return "unrecognized option" not in _sbatch([f"--{name}=1", "--version"], "").stderr


def _sbatch(flags: Sequence[str], script: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["sbatch", *flags], input=script, capture_output=True, text=True)


def _reason(answer: subprocess.CompletedProcess[str]) -> str:
    return " ".join(answer.stderr.split())


def _flag(name: str, value: Any) -> str:
    return f"--{name}" if value is True else f"--{name}={value}"
