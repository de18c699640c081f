"""locant prepare"""

import json
from argparse import ArgumentParser, Namespace

from locant.cli.flags import add_config, add_json


def add_arguments(parser: ArgumentParser) -> None:
    add_config(parser)
    add_json(parser)


def run(arguments: Namespace) -> None:
    from locant.config.load import resolve
    from locant.tasks.kinds import prepare_data
    from locant.tasks.model_checks import check_model
    from locant.training.start import inherited_vocabulary

    config = resolve(arguments.config, arguments.overrides)
    check_model(config)
    data = prepare_data(config, inherited_vocabulary(config))
    print(json.dumps(data.summary) if arguments.json else "\n".join(data.describe()))
