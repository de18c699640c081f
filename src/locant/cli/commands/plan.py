"""locant plan"""

import json
from argparse import ArgumentParser, Namespace

from locant.cli.flags import add_cards, add_config, add_json, named_planner


def add_arguments(parser: ArgumentParser) -> None:
    add_config(parser)
    add_cards(parser, default="h100")
    add_json(parser)


def run(arguments: Namespace) -> None:
    from locant.config.load import resolve

    config = resolve(arguments.config, arguments.overrides)

    from locant.checks.planning.plan import as_json, in_words

    planned = named_planner(arguments).plan(config)
    print(json.dumps(as_json(planned)) if arguments.json else in_words(planned))
