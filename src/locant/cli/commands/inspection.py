"""The commands inspect and passkey."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Annotated

from locant.cli.flags import add_json, add_model_flags, add_run, checked_as, restored_run
from locant.config.schema import Count, Length
from locant.config.values import Limit, checked
from locant.errors import InputError
from locant.system.files import as_url


def add_inspect_arguments(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--text", help="a source sentence, a prompt or an example")
    add("--input", type=Path, metavar="F", help="use F's first sentence; CoNLL-U gives its tree")
    add = parser.add_argument
    add("--target", metavar="TEXT", help="the target or continuation (default: the translation)")
    add("--output", type=Path, metavar="DIR", help="default: RUN/inspection")
    add_model_flags(parser)


def run_inspect(arguments: Namespace) -> None:
    from locant.inspection.page import example_of, write_inspection

    _require_local_output(arguments)
    model = restored_run(arguments)
    example = example_of(model, arguments.input or arguments.text, arguments.target)
    print(write_inspection(model, example, arguments.output or model.run.path / "inspection"))


def add_passkey_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    depths = checked_as("--depths", Annotated[Count, Limit(2**7)])
    trials = checked_as("--trials", Annotated[Count, Limit(2**10)])
    add = parser.add_argument
    add("--lengths", type=_lengths, required=True, metavar="N,N", help="prompt and answer tokens")
    add("--depths", type=depths, default=5, metavar="N", help="positions of the key (default: 5)")
    add("--trials", type=trials, default=4, metavar="N", help="keys at each depth (default: 4)")
    add("--output", type=Path, metavar="DIR", help="default: RUN/passkey")
    add_json(parser)


def run_passkey(arguments: Namespace) -> None:
    from tabulate import tabulate

    from locant.inspection.passkey import write_passkey

    _require_local_output(arguments)
    lengths, trials = arguments.lengths, arguments.trials
    model = restored_run(arguments, beam=1, sample=False)
    folder = arguments.output or model.run.path / "passkey"
    results, heat_map = write_passkey(model, lengths, arguments.depths, trials, folder)
    if arguments.json:
        print(json.dumps(results))
        return
    rows = [[n, *row] for n, row in zip(lengths, results["accuracy"], strict=True)]
    print(f"Keys found, in percent of {trials:,}, by length and depth:")
    print(tabulate(rows, ["length", *(f"{x:.0%}" for x in results["depths"])], floatfmt=".0f"))
    print(heat_map)


def _require_local_output(arguments: Namespace) -> None:
    """Files in the local copy of a stored run would be deleted when it is next read."""
    if as_url(arguments.run) and not arguments.output:
        raise InputError("for a run at a URL, give a folder as --output.")


def _lengths(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(map(str.isdecimal, words)):
        raise InputError(f"--lengths must be lengths such as 1024,2048, not {text!r}.")
    return sorted({checked("--lengths", word, Length) for word in words})
