"""locant prepare"""

import json
from argparse import ArgumentParser, Namespace

from locant.cli.flags import add_config, add_json


def add_arguments(parser: ArgumentParser) -> None:
    add_config(parser)
    add_json(parser)


def run(arguments: Namespace) -> None:
    from locant.config.load import resolve
    from locant.training.start import checked_data

    data = checked_data(resolve(arguments.config, arguments.overrides))
    print(json.dumps(data.summary) if arguments.json else "\n".join(data.describe()))
