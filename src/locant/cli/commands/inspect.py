"""locant inspect"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from locant.cli.trained import add_model_flags, trained_model
from locant.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--text", help="a source sentence")
    source.add_argument(
        "--input", type=Path, metavar="F", help="a file's first sentence; CoNLL-U gives its tree"
    )
    parser.add_argument("--target", metavar="TEXT", help="else the model's own translation")
    parser.add_argument("--output", type=Path, metavar="DIR", help="else RUN/inspection")
    add_model_flags(parser)


def run(arguments: Namespace) -> None:
    from locant.inspection.page import write_inspection

    model = trained_model(arguments)
    sentences, name = arguments.input or [arguments.text], str(arguments.input or "--text")
    if (source := next(model.task.sources(sentences, name, at_once=1), None)) is None:
        raise InputError("the input holds no sentence.")
    folder = arguments.output or model.run.path / "inspection"
    print(write_inspection(model, source, arguments.target, folder))
