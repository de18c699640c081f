"""locant import"""

from argparse import ArgumentParser, Namespace

from locant.cli.flags import add_workdir

_TO_TRY = {
    "translation": "echo 'The house is small.' | locant translate {run}",
    "language_model": "echo 'The house is' | locant generate {run}",
    "masked_lm": "locant train --config {run} --config.task=classification "
    "--config.data.train=FILE --workdir NEW",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
    add_workdir(parser)
    parser.set_defaults(config=None)
    parser.epilog = (
        "Choose T5's task with --config.data.target_lang or --config.data.source_prefix."
    )


def run(arguments: Namespace) -> None:
    from locant.published.run import import_model

    results = import_model(arguments.model, arguments.workdir, arguments.overrides)
    run, task = arguments.workdir, results["task"]
    prefix = f" Each source gets the prefix {results['prefix']!r}." * (task == "translation")
    print(f"{results['parameters']:,} parameters.{prefix}")
    print(f"Try: {_TO_TRY[task].format(run=run)}")
