"""locant import"""

from argparse import ArgumentParser, Namespace

from locant.cli.flags import add_workdir


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
    add_workdir(parser)
    parser.set_defaults(config=None)
    parser.epilog = (
        "Choose T5's task with --config.data.target_lang or --config.data.source_prefix."
    )


def run(arguments: Namespace) -> None:
    from locant.importers.run import import_model

    results = import_model(arguments.model, arguments.workdir, arguments.overrides)
    print(
        f"{results['parameters']:,} parameters. Each source gets the prefix {results['prefix']!r}."
    )
    print(f"Try: echo 'The house is small.' | locant translate {arguments.workdir}")
