"""locant evaluate"""

import json
from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from locant.cli.flags import add_json, add_scoring
from locant.cli.sweep_scores import evaluate_sweep
from locant.cli.trained import add_model_flags, decode_options

_CORPUS = "a prefix (data/dev finds dev.en and dev.de), SOURCE,TARGET, a table, or multi30k:test"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--data", metavar="CORPUS", help=f"{_CORPUS}; else the run's test set")
    parser.add_argument("--lengths", metavar="N,N", help="of a language model's windows")
    parser.add_argument("--stride", type=int, metavar="N", help="by which those windows advance")
    parser.add_argument("--first-tokens", type=int, metavar="N", help="of each document, no more")
    parser.add_argument(
        "--keep-blank-lines", action=BooleanOptionalAction, help="of WikiText, as papers do"
    )
    add_model_flags(parser)
    parser.add_argument(
        "--best-by", metavar="METRIC", help="chooses `best` among the checkpoints that were kept"
    )
    add_scoring(parser)
    add_json(parser)


def run(arguments: Namespace) -> None:
    from locant.cli.printing import evaluation_lines, method_lines
    from locant.inference.evaluation import data_keys, evaluate_run, evaluation_config
    from locant.runs.folder import RunFolder
    from locant.runs.sweep import SweepFolder
    from locant.system.files import as_url

    data = data_keys(
        arguments.lengths,
        arguments.stride,
        arguments.first_tokens,
        arguments.keep_blank_lines,
        arguments.remove_bpe,
    )
    if not as_url(arguments.run) and SweepFolder(arguments.run).exists():
        return evaluate_sweep(arguments, data)
    folder = RunFolder.open(arguments.run)
    config = evaluation_config(folder, arguments.positions, data, decode_options(arguments))
    scores = evaluate_run(folder, config, arguments.data)
    if arguments.json:
        print(json.dumps(scores))
    else:
        print(evaluation_lines(config, scores["data"], scores))
        print(method_lines(config, scores, scores["weights"]))
        if arguments.positions:
            print("; ".join(f"{stack} {scheme}" for stack, scheme in scores["positions"].items()))
