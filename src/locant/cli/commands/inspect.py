"""locant inspect"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from locant.cli.trained import add_model_flags, trained_model
from locant.errors import InputError
from locant.system.files import as_url


def add_arguments(parser: ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--text", help="a source sentence, a prompt or an example")
    source.add_argument(
        "--input", type=Path, metavar="F", help="a file's first sentence; CoNLL-U gives its tree"
    )
    parser.add_argument("--target", metavar="TEXT", help="what follows; else any own translation")
    parser.add_argument("--output", type=Path, metavar="DIR", help="else RUN/inspection")
    add_model_flags(parser)


def run(arguments: Namespace) -> None:
    from locant.inspection.page import example_of, write_inspection

    if as_url(arguments.run) and not arguments.output:
        raise InputError("for a run at a URL, give a folder as --output.")
    model = trained_model(arguments)
    example = example_of(model, arguments.input or arguments.text, arguments.target)
    print(write_inspection(model, example, arguments.output or model.run.path / "inspection"))
