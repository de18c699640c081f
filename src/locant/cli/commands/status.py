"""locant status"""

from argparse import ArgumentParser, Namespace
from datetime import timedelta


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a sweep folder or a run folder")


def run(arguments: Namespace) -> None:
    from tabulate import tabulate

    from locant.runs.folder import RunFolder
    from locant.sweeps.status import headline, standings_in
    from locant.sweeps.time_left import time_left

    runs = standings_in(arguments.folder)
    rows = [
        [r.variant, r.run, r.status, f"{r.step:,}/{r.steps:,}" if r.steps else "", r.remark]
        for r in runs
    ]
    print(tabulate(rows, ["variant", "run", "status", "step", ""], disable_numparse=True))
    print(f"\n{headline(runs)}.")
    if any(r.has_work for r in runs) and (
        left := time_left(RunFolder(arguments.folder).path, runs)
    ):
        time, parts = timedelta(seconds=round(left.seconds)), ", ".join(left.unmeasured)
        sentence = (
            f"At least {time} left. Not timed yet: {parts}." if parts else f"About {time} left."
        )
        print(sentence + " Nothing is running now." * all(r.status != "running" for r in runs))
