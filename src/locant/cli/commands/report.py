"""locant report"""

from argparse import ArgumentParser, Namespace

from locant.config.schema import Positive
from locant.config.values import checked


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a sweep folder")
    parser.add_argument(
        "--effect",
        type=float,
        nargs="+",
        metavar="POINTS",
        help="give the seeds needed to detect these differences; else 0.5, 1 and 2",
    )


def run(arguments: Namespace) -> None:
    from locant.report.writing import EFFECTS, write_report

    effects = [checked("--effect", effect, Positive) for effect in arguments.effect or EFFECTS]
    print(write_report(arguments.folder, tuple(dict.fromkeys(effects))))
