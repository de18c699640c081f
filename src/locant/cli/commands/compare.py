"""locant compare"""

import json
from argparse import ArgumentParser, Namespace
from itertools import islice
from pathlib import Path
from typing import get_args

from locant.cli.commands.score import read_texts
from locant.cli.flags import add_json, add_margin, add_references, add_tokenisation
from locant.config.schema import MetricName, Positive
from locant.config.values import checked
from locant.data.formats.files import read_documents, read_parallel
from locant.data.formats.sides import Side
from locant.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    add_references(parser)
    parser.add_argument(
        "--system",
        nargs="+",
        action="append",
        required=True,
        metavar=("NAME HYP", "HYP"),
        help="a name, and a file for each seed; the others are compared against the first",
    )
    metrics = ", ".join(get_args(MetricName))
    parser.add_argument("--metric", default="bleu", help=f"one of {metrics}; else bleu")
    parser.add_argument(
        "--effect",
        type=float,
        default=1.0,
        metavar="POINTS",
        help="give the seeds needed to detect this difference; else 1",
    )
    parser.add_argument(
        "--paired", action="store_true", help="the systems' k-th files share a seed"
    )
    add_margin(parser)
    parser.add_argument(
        "--documents",
        type=Path,
        metavar="FILE",
        help="each sentence's document, one a line; else those of an SGML or XML reference",
    )
    add_tokenisation(parser)
    add_json(parser)


def run(arguments: Namespace) -> None:
    from locant.report.compare import compare_outputs

    effect, language = checked("--effect", arguments.effect, Positive), arguments.target_lang
    files = _files(arguments.system)
    texts = iter(read_texts([path for paths in files.values() for path in paths], arguments))
    systems = {name: list(islice(texts, len(paths))) for name, paths in files.items()}
    tokeniser = arguments.bleu_tokeniser or ""
    margin = None if arguments.margin is None else checked("--margin", arguments.margin, Positive)
    design = arguments.paired, margin, _documents(arguments), arguments.remove_bpe
    compared = compare_outputs(systems, list(texts), arguments.metric, language, tokeniser, *design)
    print(json.dumps(compared.to_json(effect)) if arguments.json else compared.text(effect))


def _documents(arguments: Namespace) -> list[str] | None:
    if arguments.documents:
        return [name for (name,) in read_parallel([arguments.documents], [Side("source")])]
    return read_documents(arguments.reference[0], Side("target", arguments.target_lang))


def _files(systems: list[list[str]]) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for name, *words in systems:
        paths = list(map(Path, words))
        if not paths:
            raise InputError(f"--system takes a name and then its files, not only {name!r}.")
        if Path(name).is_file() and Path(name).suffix == paths[0].suffix != "":
            raise InputError(f"--system takes a name first, but {name} is a file.")
        if name in files:
            raise InputError(f"two systems are named {name!r}. List a system's seeds together.")
        if len({path.resolve() for path in paths}) < len(paths):
            raise InputError(f"{name} lists one file twice. Each file must be another seed's.")
        files[name] = paths
    return files
