"""locant evaluate"""

import json
from argparse import ArgumentParser, Namespace

from locant.cli.flags import add_json, add_paper_metric
from locant.cli.trained import add_model_flags, evaluation_line, method_lines, trained_model

_CORPUS = "a prefix (data/dev finds dev.en and dev.de), SOURCE,TARGET, a table, or multi30k:test"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--data", metavar="CORPUS", help=f"{_CORPUS}; else the run's test set")
    add_model_flags(parser)
    add_paper_metric(parser)
    add_json(parser)


def run(arguments: Namespace) -> None:
    model = trained_model(arguments)
    scores = model.evaluate(arguments.data)
    if arguments.json:
        print(json.dumps(scores))
    else:
        print(evaluation_line(scores["data"], scores))
        print(method_lines(model.config, scores, scores["weights"]))
        if arguments.positions:
            print("; ".join(f"{stack} {scheme}" for stack, scheme in scores["positions"].items()))
