"""locant check"""

from argparse import ArgumentParser, Namespace

from locant.cli.flags import add_plugin
from locant.errors import LocantError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("scheme", metavar="SCHEME", help="as in model.positions: 'shaw(clip=4)'")
    add_plugin(parser)


def run(arguments: Namespace) -> None:
    from locant.checks.conformance.check import check
    from locant.positions.base import StackShape
    from locant.positions.combined import Combined
    from locant.tasks.model_checks import check_scheme_sizes

    small = StackShape(layers=1, heads=2, d_model=16, d_k=8, d_v=8, causal=True)
    check_scheme_sizes([Combined(small, arguments.scheme)])
    broken = []
    for name, faults, skipped in check(arguments.scheme):
        outcome = "FAILED" if faults else f"skipped: {skipped}" if skipped else "ok"
        print(f"{name:<18}{outcome}", *faults, sep="\n    ", flush=True)
        if faults:
            broken.append(name)
    if broken:
        raise LocantError(f"{arguments.scheme} breaks {', '.join(broken)}.")
