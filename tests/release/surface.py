"""What a program can name: the Python API, the commands and their flags, keys and schemes."""

import argparse
import dataclasses
import importlib
import inspect

import locant
from locant.cli.commands import SUMMARIES
from locant.positions.parser import catalogue

HOOKS = ("embed", "embed_layer", "relate", "rotate", "score", "mix", "length_limit")
FUNCTIONS = ("compare", "generate", "load_config", "register", "sweep", "train", "translate")
CLASSES = ("Experiment", "Positions", "Transformer")


def surface():
    callables = {name: getattr(locant, name) for name in FUNCTIONS + CLASSES}
    callables |= {f"PositionScheme.{name}": getattr(locant.PositionScheme, name) for name in HOOKS}
    callables["Transformer.__call__"] = locant.Transformer.__call__
    callables["Positions.unpacked"] = locant.Positions.unpacked
    config = locant.load_config().to_dict()
    sections = {name: keys for name, keys in config.items() if isinstance(keys, dict)}
    keys = {f"{name}.{key}": x for name, own in sections.items() for key, x in own.items()}
    return {
        "names": sorted(locant.__all__),
        "arguments": {name: arguments(each) for name, each in callables.items()},
        "flags": {command: flags(command) for command in SUMMARIES},
        "keys": keys | {key: x for key, x in config.items() if key not in sections},
        "schemes": {name: entry.options for name, entry in catalogue().items()},
    }


def arguments(function):
    """Each with its kind, and its default where that is a plain value."""
    described = []
    for name, parameter in inspect.signature(function).parameters.items():
        if dataclasses.is_dataclass(function) and name in ("parent", "name"):
            continue  # Flax's own
        default = parameter.default
        plain = default is None or isinstance(default, str | int | float)
        required = "required" if default is parameter.empty else "optional"
        described.append(f"{name} {parameter.kind.name} {repr(default) if plain else required}")
    return described


def flags(command):
    parser = argparse.ArgumentParser()
    importlib.import_module(f"locant.cli.commands.{command}").add_arguments(parser)
    return sorted(flag for a in parser._actions for flag in a.option_strings or [a.dest])
