"""locant status"""

from argparse import ArgumentParser, Namespace
from datetime import timedelta


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a sweep folder or a run folder")


def run(arguments: Namespace) -> None:
    from tabulate import tabulate

    from locant.sweeps.status import headline, progress_in, seconds_left

    runs = progress_in(arguments.folder)
    rows = [
        [r.variant, r.name, r.status, f"{r.step:,}/{r.steps:,}" if r.steps else "", r.remark]
        for r in runs
    ]
    print(tabulate(rows, ["variant", "run", "status", "step", ""], disable_numparse=True))
    print(f"\n{headline(runs)}.")
    if seconds := seconds_left(runs):
        idle = "" if any(r.status == "running" for r in runs) else " Nothing is running now."
        time = timedelta(seconds=round(seconds))
        print(f"About {time} of training left, plus validation and scoring.{idle}")
