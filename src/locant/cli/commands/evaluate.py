"""locant evaluate"""

import json
from argparse import ArgumentParser, Namespace

from locant.cli.flags import add_json, add_scoring
from locant.cli.trained import add_model_flags, decode_options, trained_model
from locant.errors import InputError
from locant.terminal import warn

_CORPUS = "a prefix (data/dev finds dev.en and dev.de), SOURCE,TARGET, a table, or multi30k:test"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--data", metavar="CORPUS", help=f"{_CORPUS}; else the run's test set")
    parser.add_argument("--lengths", metavar="N,N", help="of a language model's windows")
    add_model_flags(parser)
    add_scoring(parser)
    add_json(parser)


def run(arguments: Namespace) -> None:
    from locant.cli.printing import evaluation_lines, method_lines
    from locant.runs.folder import RunFolder
    from locant.tasks.registry import describe

    config = RunFolder.open(arguments.run).config()
    if describe(config).windows:
        for key, value in decode_options(arguments).items():
            if value is not None and key != "weights":
                warn(f"decode.{key} has no effect on a language model's perplexity.")
    elif arguments.lengths is not None:
        raise InputError(
            f"--lengths needs a run of task=language_model, and this is {config.task}."
        )
    data = {} if arguments.lengths is None else {"eval_lengths": arguments.lengths}
    model = trained_model(arguments, **data)
    scores = model.evaluate(arguments.data)
    if arguments.json:
        print(json.dumps(scores))
    else:
        print(evaluation_lines(model.config, scores["data"], scores))
        print(method_lines(model.config, scores, scores["weights"]))
        if arguments.positions:
            print("; ".join(f"{stack} {scheme}" for stack, scheme in scores["positions"].items()))
