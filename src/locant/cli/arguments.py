"""Reads the command line."""

import argparse
import importlib
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from locant.cli.commands import COMMANDS
from locant.config.schema import FIELDS
from locant.config.values import TRUTH_VALUES
from locant.errors import InputError
from locant.system.files import local_path


def parse(argv: Sequence[str]) -> argparse.Namespace:
    overrides, rest = _split_overrides(argv)
    arguments = _parser(rest[:1]).parse_args(rest)
    if overrides and "config" not in arguments:
        raise InputError(f"{arguments.command} takes no --config.{next(iter(overrides))}.")
    if output := getattr(arguments, "output", None):
        arguments.output = local_path(output)  # a shell leaves the ~ in --output=~/file
    arguments.overrides = overrides
    return arguments


def _split_overrides(argv: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Takes out the --config.KEY flags: KEY=VALUE, KEY VALUE, and a bare or `no` boolean."""
    overrides: dict[str, Any] = {}
    rest, waiting = [], list(argv)
    while waiting:
        word = waiting.pop(0)
        flag, equals, value = word.partition("=")
        if word.startswith("--noconfig.") and not equals:
            overrides[word.removeprefix("--noconfig.")] = False
        elif word.startswith("--config."):
            key = flag.removeprefix("--config.")
            follows = not equals and bool(waiting) and _is_value_of(key, waiting[0])
            overrides[key] = value if equals else waiting.pop(0) if follows else True
        else:
            rest.append(word)
    return overrides, rest


def _is_value_of(key: str, word: str) -> bool:
    """Whether the word after a flag is its value. A boolean needs none, so it takes no other."""
    if key in FIELDS and FIELDS[key].type is bool:
        return word.lower() in TRUTH_VALUES
    return not word.startswith("--")


def _parser(chosen: list[str]) -> argparse.ArgumentParser:
    """The parser, with the flags of only the chosen command, so that no other is loaded."""
    parser = argparse.ArgumentParser(
        prog="locant", description="Transformers with swappable position schemes."
    )
    parser.add_argument("--version", action="version", version=f"locant {version('locant')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (group, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in chosen:
            module = importlib.import_module(f"locant.cli.commands.{group}")
            getattr(module, f"add_{name}_arguments")(command)
            command.set_defaults(execute=getattr(module, f"run_{name}"))
    return parser
