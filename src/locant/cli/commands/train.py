"""locant train"""

import re
import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from locant.cli.flags import (
    add_cards,
    add_config,
    add_slurm,
    add_workdir,
    planner_for,
    slurm_options,
)
from locant.config.schema import Config
from locant.errors import InputError
from locant.system.terminal import note

if TYPE_CHECKING:
    from locant.tasks.base import Task


def add_arguments(parser: ArgumentParser) -> None:
    add_config(parser)
    add_workdir(parser)
    add_slurm(parser)
    parser.add_argument(
        "--dry-run", action="store_true", help="check everything, and print --slurm's script"
    )
    add_cards(parser)
    hosts = parser.add_argument_group("many hosts (run the same command on each)")
    hosts.add_argument(
        "--distributed", action="store_true", help="find the others from Slurm or the TPU pod"
    )
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="or: where process 0 listens")
    hosts.add_argument("--processes", type=int, metavar="N", help="with --coordinator")
    hosts.add_argument("--process-id", type=int, metavar="I", help="with --coordinator; from 0")


def run(arguments: Namespace) -> None:
    from locant.config.load import resolve

    config = resolve(arguments.config, arguments.overrides)
    planner = planner_for(arguments)
    if arguments.dry_run or arguments.slurm is not None:
        task = _without_training(config, arguments)
        if planner:
            from locant.checks.planning.plan import in_words

            print(in_words(planner.plan(task.config, len(task.vocabulary or ()))))
        return

    from locant.cli.printing import evaluation_lines, method_lines
    from locant.system import hosts
    from locant.training.run import train

    cluster = _cluster(arguments)
    if arguments.distributed or arguments.coordinator:
        hosts.join(*cluster)
    results = train(config, arguments.workdir)
    if not hosts.is_leader():
        return
    for split in ("dev", "test", "concatenated"):
        if split in results:
            print(evaluation_lines(config, split, results[split]))
    print(method_lines(config, results["dev"], results["weights"]))


def _without_training(config: Config, arguments: Namespace) -> "Task":
    """Checks the run and prepares its data, so that no GPU waits for that. Then submits it."""
    from locant.sweeps import sbatch
    from locant.tasks.sizes import check_layers
    from locant.training.start import checked_schemes, checked_task
    from locant.training.storage import RunStorage

    options, script = slurm_options(arguments.slurm), ""
    if options is not None:
        if arguments.distributed or any(given is not None for given in _cluster(arguments)):
            raise InputError("--slurm starts the processes itself. Give it nodes=N.")
        resources = sbatch.Resources.of(options)
        if arguments.dry_run:
            resources.try_out()
        else:
            sbatch.require_slurm()
        script = sbatch.run_script(_command(arguments, resources.nodes), resources)
    check_layers(config, here=False)
    task = checked_task(config, folder := RunStorage(arguments.workdir).folder)
    checked_schemes(task, folder)
    if arguments.dry_run:
        note("The run passed its checks, and its data is prepared.")
        print(script, end="")
    else:
        print(f"Submitted the run as job {sbatch.submit(script)}.")
    return task


def _command(arguments: Namespace, nodes: int) -> list[str]:
    return [
        *(sys.executable, "-P", "-m", "locant", "train", f"--config={arguments.config}"),
        *(f"--config.{key}={value}" for key, value in arguments.overrides.items()),
        *(f"--plugin={plugin}" for plugin in arguments.plugin),
        f"--workdir={arguments.workdir}",
        *["--distributed"] * (nodes > 1),
    ]


def _cluster(arguments: Namespace) -> tuple[str | None, int | None, int | None]:
    given = address, count, rank = arguments.coordinator, arguments.processes, arguments.process_id
    if given == (None, None, None):
        return given
    if None in given:
        raise InputError("--coordinator, --processes and --process-id go together.")
    if not re.fullmatch(r".+:\d+", address):
        raise InputError(f"--coordinator takes HOST:PORT, not {address!r}.")
    if not 0 <= rank < count:
        raise InputError(f"--process-id must be from 0 to {count - 1}, not {rank}.")
    return given
