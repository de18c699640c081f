"""The commands' flags."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from locant.errors import InputError

_OVERRIDES = "Change any key with --config.KEY=VALUE, as in --config.model.positions=shaw."
_CORPUS = "a prefix (data/dev finds dev.en and dev.de), SOURCE,TARGET, a table, or multi30k:test"


def parse(argv: Sequence[str]) -> argparse.Namespace:
    overrides, rest = _split_overrides(argv)
    arguments = _parser().parse_args(rest)
    if overrides and "config" not in arguments:
        raise InputError(f"{arguments.command} takes no --config.{next(iter(overrides))}.")
    arguments.overrides = overrides
    return arguments


def _split_overrides(argv: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The spellings of ml_collections: KEY=VALUE, KEY VALUE, and a bare or `no` boolean."""
    overrides: dict[str, Any] = {}
    rest, waiting = [], list(argv)
    while waiting:
        word = waiting.pop(0)
        flag, equals, value = word.partition("=")
        if word.startswith("--noconfig.") and not equals:
            overrides[word.removeprefix("--noconfig.")] = False
        elif word.startswith("--config."):
            follows = not equals and bool(waiting) and not waiting[0].startswith("--")
            key = flag.removeprefix("--config.")
            overrides[key] = value if equals else waiting.pop(0) if follows else True
        else:
            rest.append(word)
    return overrides, rest


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="locant", description="Transformers with swappable position schemes."
    )
    parser.add_argument("--version", action="version", version=f"locant {version('locant')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, allow_abbrev=False
        )

    prepare = command("prepare", "build the vocabulary and token ids, and count them", _OVERRIDES)
    train = command("train", "train a model, or resume its run", _OVERRIDES)
    translate = command("translate", "translate one sentence a line")
    evaluate = command("evaluate", "translate a corpus and score it")
    score = command("score", "score a file of translations with sacreBLEU")
    sweep = command("sweep", "train variants by seeds, and print their table", _OVERRIDES)

    sweep.add_argument("experiment", nargs="?", help="a Python file, or a name such as quickstart")
    for each in (prepare, train, sweep):
        each.add_argument(
            "--config",
            required=each is not sweep,
            help="a Python file, or a name such as toy, tiny or multi30k_tiny",
        )
    for each in (train, sweep):
        each.add_argument("--workdir", required=True, metavar="DIR", help="the folder to write")
    sweep.add_argument(
        "--vary",
        nargs="+",
        action="append",
        default=[],
        metavar=("KEY", "VALUE"),
        help="with --config: a key and its values; several make a grid",
    )
    sweep.add_argument("--seeds", type=int, metavar="N", help="runs of each variant")

    translate.add_argument("--input", type=Path, default="-", metavar="F", help="else stdin")
    translate.add_argument("--output", type=Path, default="-", metavar="F", help="else stdout")
    evaluate.add_argument("--data", metavar="CORPUS", help=f"{_CORPUS}; else the run's test set")
    for each in (translate, evaluate):
        each.add_argument("run", help="a run folder")
        decoding = each.add_argument_group("decoding (by default as in the run's config)")
        decoding.add_argument("--beam", type=int, metavar="N", help="beam size; 1 is greedy")
        decoding.add_argument("--alpha", type=float, metavar="A", help="length penalty")
        decoding.add_argument("--batch-size", type=int, metavar="N", help="sentences at a time")
        decoding.add_argument("--weights", choices=["best", "latest", "average"])

    score.add_argument("hypothesis", type=Path, help="one translation a line; - is stdin")
    score.add_argument(
        "--reference", type=Path, nargs="+", action="extend", required=True, metavar="REF"
    )
    score.add_argument(
        "--target-lang", default="", help="picks a table's column, and for zh or ja the tokeniser"
    )
    for each in (prepare, evaluate, score):
        each.add_argument("--json", action="store_true", help="print one JSON object")
    return parser
