"""locant generate"""

import sys
from argparse import ArgumentParser, Namespace

from locant.cli.streams import add_files, refuse_overwriting, writing
from locant.cli.trained import add_model_flags, decode_options
from locant.data.formats.text import STDIN, name_of


def add_arguments(parser: ArgumentParser) -> None:
    add_files(parser)
    parser.add_argument("--max-tokens", type=int, metavar="N", help="to add; 50 by default")
    add_model_flags(parser, translates=False)
    parser.epilog = "The search is greedy, unless you give --beam or --sample."


def run(arguments: Namespace) -> None:
    from locant.files import as_one_line
    from locant.inference.generation import NEW_TOKENS, Generator

    source, tokens = arguments.input, arguments.max_tokens
    refuse_overwriting(arguments.output, source)
    options = NEW_TOKENS if tokens is None else tokens, decode_options(arguments)
    model = Generator(arguments.run, arguments.positions, *options)
    typing = {"at_once": 1} if source == STDIN and sys.stdin.isatty() else {}
    with writing(arguments.output) as file:
        for texts in model.generate(source, name_of(source), **typing):
            print(
                "".join(f"{as_one_line(text)}\n" for text in texts), end="", file=file, flush=True
            )
