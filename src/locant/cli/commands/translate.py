"""locant translate"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from locant.cli.streams import add_files, at_once, refuse_overwriting, write_lines
from locant.cli.trained import add_model_flags, trained_model
from locant.config.schema import Count
from locant.config.values import Limit, checked
from locant.data.formats.text import name_of
from locant.errors import InputError

if TYPE_CHECKING:
    from locant.inference.restore import RestoredRun

_SEARCH_KEYS = ("beam", "alpha", "length_penalty", "monotonic_window", "passes", "sample")


def add_arguments(parser: ArgumentParser) -> None:
    add_files(parser)
    scores = parser.add_mutually_exclusive_group()
    scores.add_argument(
        "--n-best",
        type=int,
        metavar="N",
        help="N outputs or samples for each line, as: line, score, log-probability, text",
    )
    scores.add_argument(
        "--force",
        type=Path,
        metavar="F",
        help="score these translations, as: line, log-probability, tokens",
    )
    add_model_flags(parser)


def run(arguments: Namespace) -> None:
    source, output = arguments.input, arguments.output
    refuse_overwriting(output, source, arguments.force)
    if source == arguments.force:
        raise InputError("--input and --force need a file each.")
    for key in _SEARCH_KEYS if arguments.force else ():
        if getattr(arguments, key) is not None:
            raise InputError(f"--force does not search, so it takes no --{key.replace('_', '-')}.")
    if arguments.n_best is not None:
        checked("--n-best", arguments.n_best, Annotated[Count, Limit(2**16)])
    answers = _forced if arguments.force else _translated
    write_lines(output, answers(trained_model(arguments), arguments))


def _translated(model: "RestoredRun", arguments: Namespace) -> Iterator[list[str]]:
    from locant.inference.translation import translations

    source, numbers, n_best = arguments.input, count(1), arguments.n_best or 1
    for found in translations(model, source, name_of(source), n_best=n_best, **at_once(source)):
        if arguments.n_best is None:
            yield [translation.text for translation in found]
        else:
            yield [
                f"{line}\t{each.score:.4f}\t{each.log_probability:.4f}\t{each.text}"
                for translation, line in zip(found, numbers, strict=False)
                for each in translation.candidates
            ]


def _forced(model: "RestoredRun", arguments: Namespace) -> Iterator[list[str]]:
    from locant.inference.translation import forced_scores

    scores = forced_scores(model, arguments.input, name_of(arguments.input), arguments.force)
    yield [f"{line}\t{total:.4f}\t{tokens}" for line, (total, tokens) in enumerate(scores, 1)]
