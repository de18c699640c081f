"""locant score"""

import json
from argparse import ArgumentParser, Namespace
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


def run(arguments: Namespace) -> None:
    from locant.metrics.plain_text import require_plain_text
    from locant.metrics.translation import score

    paths, language = [arguments.hypothesis, *arguments.reference], arguments.target_lang
    if paths.count(STDIN) > 1:
        raise InputError("only one file can come from standard input.")
    require_translations(arguments.hypothesis)
    sides = [Side("hypothesis", language)] + [Side("target", language)] * len(paths[1:])
    hypotheses, *references = zip(*read_parallel(paths, sides), strict=True)
    for path, lines in zip(paths, [hypotheses, *references], strict=True):
        require_plain_text(name_of(path), lines, arguments.remove_bpe)
    paper_metric, tokeniser = arguments.paper_metric or "", arguments.bleu_tokeniser or ""
    scores = score(hypotheses, references, language, paper_metric, tokeniser, arguments.remove_bpe)
    if arguments.json:
        print(json.dumps(scores | {"sentences": len(hypotheses)}))
    else:
        print(f"BLEU {scores['bleu']:.2f}  {scores['signature']}")
        print(f"chrF {scores['chrf']:.2f}  {scores['chrf_signature']}")
        for line in paper_lines(scores):
            print(line)
