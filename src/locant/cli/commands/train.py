"""locant train"""

import re
from argparse import ArgumentParser, Namespace

from locant.cli.flags import add_config, add_workdir
from locant.errors import InputError
from locant.terminal import silence


def add_arguments(parser: ArgumentParser) -> None:
    add_config(parser)
    add_workdir(parser)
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

    from locant import hosts
    from locant.cli.printing import evaluation_lines, method_lines
    from locant.training.run import train

    cluster = _cluster(arguments)
    if arguments.distributed or arguments.coordinator:
        hosts.join(*cluster)
    if hosts.index() > 0:
        silence()
    results = train(config, arguments.workdir)
    if hosts.index() > 0:
        return
    for split in ("dev", "test", "concatenated"):
        if split in results:
            print(evaluation_lines(config, split, results[split]))
    print(method_lines(config, results["dev"], results["weights"]))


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
