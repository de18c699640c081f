"""locant score"""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from locant.cli.flags import add_json, add_references, add_scoring
from locant.cli.outputs import paper_lines, require_translations
from locant.data.formats.files import read_parallel
from locant.data.formats.sides import Side
from locant.data.formats.text import STDIN, name_of
from locant.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("hypothesis", type=Path, help="one translation a line; - is stdin")
    add_references(parser)
    add_scoring(parser)
    add_json(parser)


def read_texts(outputs: Sequence[Path], arguments: Namespace) -> list[tuple[str, ...]]:
    """The lines of each output file and then of each reference, if they are fit to be scored."""
    from locant.metrics.plain_text import require_plain_text, warn_if_tokenised

    paths, language = [*outputs, *arguments.reference], arguments.target_lang
    if paths.count(STDIN) > 1:
        raise InputError("only one file can come from standard input.")
    for path in paths:
        require_translations(path)
    sides = [Side("hypothesis", language)] * len(outputs)
    sides += [Side("target", language)] * len(arguments.reference)
    texts = list(zip(*read_parallel(paths, sides), strict=True))
    for path, lines in zip(paths, texts, strict=True):
        require_plain_text(name_of(path), lines, arguments.remove_bpe)
    for path, lines in zip(paths, texts, strict=True):
        warn_if_tokenised(name_of(path), lines)
    return texts


def run(arguments: Namespace) -> None:
    from locant.metrics.translation import score

    hypotheses, *references = read_texts([arguments.hypothesis], arguments)
    options = arguments.paper_metric or "", arguments.bleu_tokeniser or "", arguments.remove_bpe
    scores = score(hypotheses, references, arguments.target_lang, *options)
    if arguments.json:
        print(json.dumps(scores | {"sentences": len(hypotheses)}))
    else:
        print(f"BLEU {scores['bleu']:.2f}  {scores['signature']}")
        print(f"chrF {scores['chrf']:.2f}  {scores['chrf_signature']}")
        for line in paper_lines(scores):
            print(line)
