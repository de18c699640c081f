"""The commands inspect and passkey."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Annotated

from locant.cli.flags import add_json, add_model_flags, add_run, decode_options, trained_model
from locant.config.schema import Count, Length
from locant.config.values import Limit, checked
from locant.errors import InputError
from locant.system.files import as_url


def add_inspect_arguments(parser: ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--text", help="a source sentence, a prompt or an example")
    source.add_argument(
        "--input", type=Path, metavar="F", help="a file's first sentence; CoNLL-U gives its tree"
    )
    parser.add_argument(
        "--target", metavar="TEXT", help="what follows; else the model's translation"
    )
    parser.add_argument("--output", type=Path, metavar="DIR", help="else RUN/inspection")
    add_model_flags(parser)


def run_inspect(arguments: Namespace) -> None:
    from locant.inspection.page import example_of, write_inspection

    _require_local_output(arguments)
    model = trained_model(arguments)
    example = example_of(model, arguments.input or arguments.text, arguments.target)
    print(write_inspection(model, example, arguments.output or model.run.path / "inspection"))


def add_passkey_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--lengths", required=True, metavar="N,N", help="of prompt and answer")
    parser.add_argument(
        "--depths", type=int, default=5, metavar="N", help="positions of the key; 5"
    )
    parser.add_argument("--trials", type=int, default=4, metavar="N", help="keys at each depth; 4")
    parser.add_argument("--output", type=Path, metavar="DIR", help="else RUN/passkey")
    add_json(parser)


def run_passkey(arguments: Namespace) -> None:
    from tabulate import tabulate

    from locant.inference.restore import restore_run
    from locant.inspection.passkey import write_passkey

    _require_local_output(arguments)
    lengths = [checked("--lengths", n, Length) for n in _numbers(arguments.lengths)]
    depths = checked("--depths", arguments.depths, Annotated[Count, Limit(2**7)])
    trials = checked("--trials", arguments.trials, Annotated[Count, Limit(2**10)])
    greedy = decode_options(arguments) | {"beam": 1, "sample": False}
    model = restore_run(arguments.run, arguments.positions, "passkey", **greedy)
    folder = arguments.output or model.run.path / "passkey"
    results, heat_map = write_passkey(model, lengths, depths, trials, folder)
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


def _numbers(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(map(str.isdecimal, words)):
        raise InputError(f"--lengths must be lengths such as 1024,2048, not {text!r}.")
    return sorted(set(map(int, words)))
