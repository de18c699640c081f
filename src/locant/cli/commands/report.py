"""locant report"""

from argparse import ArgumentParser, Namespace

from locant.cli.flags import add_margin, add_plugin
from locant.config.schema import Count, Positive
from locant.config.values import checked
from locant.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", nargs="+", metavar="DIR", help="a sweep; several are merged")
    parser.add_argument("--output", metavar="DIR", help="where to write; else the first sweep")
    parser.add_argument(
        "--drop", nargs="+", action="extend", default=[], metavar="LABEL", help="variants to omit"
    )
    for flag, names, meaning in [
        ("--rename", ("OLD", "NEW"), "show a variant under another label"),
        ("--latex", ("LABEL", "LATEX"), "a label's form in the .tex tables"),
    ]:
        parser.add_argument(flag, nargs=2, action="append", default=[], metavar=names, help=meaning)
    parser.add_argument("--metric", help="to compare by; else the sweep's")
    parser.add_argument("--baseline", metavar="LABEL", help="the variant to compare against")
    add_margin(parser)
    parser.add_argument(
        "--bands",
        type=int,
        nargs="+",
        default=[],
        metavar="WORDS",
        help="where the bands of source length end",
    )
    parser.add_argument(
        "--all-lengths",
        action="store_true",
        help="in a length study, test the whole set and not only the unseen lengths",
    )
    parser.add_argument(
        "--effect",
        type=float,
        nargs="+",
        metavar="POINTS",
        help="give the seeds needed to detect these differences; else 0.5, 1 and 2",
    )
    add_plugin(parser)


def run(arguments: Namespace) -> None:
    from locant.report.selection import Choices
    from locant.report.writing import EFFECTS, write_report

    effects = [checked("--effect", effect, Positive) for effect in arguments.effect or EFFECTS]
    margin = arguments.margin
    choices = Choices(
        drop=arguments.drop,
        rename=_once_each("--rename", arguments.rename),
        latex=_once_each("--latex", arguments.latex),
        metric=arguments.metric,
        baseline=arguments.baseline,
        margin=None if margin is None else checked("--margin", margin, Positive),
        bands=[checked("--bands", edge, Count) for edge in arguments.bands],
        all_lengths=arguments.all_lengths,
    )
    print(write_report(arguments.folder, tuple(dict.fromkeys(effects)), choices, arguments.output))


def _once_each(flag: str, pairs: list[list[str]]) -> dict[str, str]:
    forms: dict[str, str] = {}
    for label, form in pairs:
        if forms.setdefault(label, form) != form:
            raise InputError(f"{flag} names {label!r} twice.")
    return forms
