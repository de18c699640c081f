"""One function for each command. Each imports what it needs, since JAX takes seconds to load."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from locant.data.reading.formats import read_parallel, read_sentences
from locant.data.reading.sides import Side
from locant.data.reading.text import STDIN, name_of
from locant.errors import InputError, LocantError
from locant.files import replacing


def prepare(arguments: Namespace) -> None:
    from locant.config.load import resolve
    from locant.data.prepare import prepare
    from locant.tasks.translation import check_schemes

    config = resolve(arguments.config, arguments.overrides)
    check_schemes(config.model)
    data = prepare(config.data)
    print(json.dumps(data.summary) if arguments.json else "\n".join(data.describe()))


def train(arguments: Namespace) -> None:
    from locant.config.load import resolve

    config = resolve(arguments.config, arguments.overrides)

    from locant.training.run import train

    results = train(config, arguments.workdir)
    for split in ("dev", "test"):
        if split in results:
            print(_evaluation_line(split, results[split]))
    print(_method_lines(results["dev"], results["weights"]))


def translate(arguments: Namespace) -> None:
    source, output = arguments.input, arguments.output
    if STDIN not in (source, output) and output.exists() and output.samefile(source):
        raise InputError(f"--output would overwrite the input, {source}.")
    model = _trained_model(arguments)
    sentences = read_sentences(source, Side("source", model.config.data.source_lang))
    typing = {"at_once": 1} if source == STDIN and sys.stdin.isatty() else {}
    with _writing(output) as file:
        for texts in model.translate(sentences, name_of(source), **typing):
            print(*texts, sep="\n", file=file, flush=True)


def evaluate(arguments: Namespace) -> None:
    scores = _trained_model(arguments).evaluate(arguments.data)
    if arguments.json:
        print(json.dumps(scores))
    else:
        print(_evaluation_line(scores["data"], scores))
        print(_method_lines(scores, scores["weights"]))


def score(arguments: Namespace) -> None:
    from locant.analysis.scores import score

    paths, language = [arguments.hypothesis, *arguments.reference], arguments.target_lang
    if paths.count(STDIN) > 1:
        raise InputError("only one file can come from standard input.")
    sides = [Side("hypothesis", language)] + [Side("target", language)] * len(paths[1:])
    hypotheses, *references = zip(*read_parallel(paths, sides), strict=True)
    scores = score(hypotheses, references, language)
    if arguments.json:
        print(json.dumps(scores | {"sentences": len(hypotheses)}))
    else:
        print(f"BLEU {scores['bleu']:.2f}  {scores['signature']}")
        print(f"chrF {scores['chrf']:.2f}  {scores['chrf_signature']}")


def sweep(arguments: Namespace) -> None:
    from locant.analysis.table import sweep_table
    from locant.sweeps.experiment import Experiment, grid, load_experiment
    from locant.sweeps.launch import sweep

    if arguments.experiment and not (arguments.config or arguments.vary):
        experiment = load_experiment(arguments.experiment)
    elif arguments.config and not arguments.experiment:
        axes = [(key, values) for key, *values in arguments.vary]
        experiment = Experiment(base=arguments.config, variants=grid(axes))
    else:
        raise InputError("give either an experiment, or --config with --vary.")
    if arguments.seeds is not None:
        experiment = replace(experiment, seeds=arguments.seeds)
    rows = sweep(experiment, arguments.workdir, overrides=arguments.overrides)
    print(f"\n{sweep_table(rows)}")
    if broken := [row["folder"] for row in rows if row["status"] in ("failed", "diverged")]:
        raise LocantError(f"these runs failed or diverged: {', '.join(broken)}.")


def _trained_model(arguments: Namespace) -> Any:
    from locant.inference import TrainedModel

    options = {key: getattr(arguments, key) for key in ("beam", "alpha", "batch_size", "weights")}
    return TrainedModel(arguments.run, **options)


@contextmanager
def _writing(path: Path) -> Iterator[TextIO]:
    """A file appears only when it is complete. A pipe or a device cannot wait for that."""
    if path == STDIN:
        yield sys.stdout
    elif path.exists() and not path.is_file():
        with path.open("w", encoding="utf-8") as file:
            yield file
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path.resolve()) as scratch, scratch.open("w", encoding="utf-8") as file:
            yield file


def _evaluation_line(name: str, scores: dict[str, Any]) -> str:
    return (
        f"{name}: BLEU {scores['bleu']:.2f}  chrF {scores['chrf']:.2f}  "
        f"perplexity {scores['perplexity']:.2f}  "
        f"({scores['sentences']:,} {'synthetic ' * scores['synthetic']}sentences)"
    )


def _method_lines(scores: dict[str, Any], weights: dict[str, Any]) -> str:
    search = f"beam {scores['beam']}, alpha {scores['alpha']}" if scores["beam"] > 1 else "greedy"
    steps = ", ".join(map(str, weights["steps"]))
    return f"{search}, {weights['kind']} weights (step {steps})\nsacreBLEU {scores['signature']}"
