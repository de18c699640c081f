"""locant generate"""

import json
from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from locant.cli.streams import add_files, at_once, refuse_overwriting, write_lines
from locant.cli.trained import add_model_flags, decode_options
from locant.config.schema import Length
from locant.config.values import checked
from locant.data.formats.text import name_of


def add_arguments(parser: ArgumentParser) -> None:
    add_files(parser)
    parser.add_argument("--max-tokens", type=int, metavar="N", help="else 50, or a whole summary")
    parser.add_argument("--start-mark", action=BooleanOptionalAction, help="before each prompt")
    parser.add_argument("--json", action="store_true", help="write each text as a JSON string")
    add_model_flags(parser, translates=False)
    parser.epilog = "The search is greedy, unless you give --beam or --sample."


def run(arguments: Namespace) -> None:
    from locant.inference.generation import generations, generator
    from locant.system.files import as_one_line, escape_line_breaks

    source = arguments.input
    if arguments.max_tokens is not None:
        checked("max_tokens", arguments.max_tokens, Length)
    refuse_overwriting(arguments.output, source)
    model = generator(arguments.run, arguments.positions, decode_options(arguments))
    written = generations(model, source, name_of(source), arguments.max_tokens, **at_once(source))
    one_line = escape_line_breaks if model.config.data.verbatim else as_one_line
    as_line = json.dumps if arguments.json else one_line
    write_lines(arguments.output, (map(as_line, texts) for texts in written))
