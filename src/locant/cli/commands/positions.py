"""locant positions"""

import json
import textwrap
from argparse import ArgumentParser, Namespace

from locant.cli.flags import add_json, add_plugin


def add_arguments(parser: ArgumentParser) -> None:
    add_plugin(parser)
    add_json(parser)


def run(arguments: Namespace) -> None:
    from locant.positions.parser import catalogue

    entries = catalogue()
    if arguments.json:
        print(json.dumps({name: entry._asdict() for name, entry in entries.items()}, default=str))
        return
    for name, entry in entries.items():
        options = ", ".join(f"{option}={value}" for option, value in entry.options.items())
        print(f"{name}  ({entry.paper})" if entry.paper else name)
        for line in filter(None, [entry.summary, options and f"Options: {options}"]):
            print(textwrap.indent(textwrap.fill(line, 96), "    "))
