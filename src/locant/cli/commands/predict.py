"""locant predict"""

from argparse import ArgumentParser, Namespace

from locant.cli.streams import add_files, at_once, refuse_overwriting, write_lines
from locant.cli.trained import add_run, trained_model


def add_arguments(parser: ArgumentParser) -> None:
    add_files(parser)
    add_run(parser)
    parser.epilog = "A line is a text, two texts with a tab between them, or the path of an image."


def run(arguments: Namespace) -> None:
    from locant.inference.generation import predictions

    source = arguments.input
    refuse_overwriting(arguments.output, source)
    write_lines(arguments.output, predictions(trained_model(arguments), source, **at_once(source)))
