"""A study as tidy data: results.csv has a row for each run, and curves.csv for each logged step."""

import math
from itertools import pairwise
from pathlib import Path
from typing import Any

from locant.config.keys import flatten
from locant.config.schema import PAPER_METRICS
from locant.metrics.translation import METRICS
from locant.report.run import Outcome, Run, length_unit, source_lengths, training_limits
from locant.report.selection import Selection, select
from locant.report.systems import varying
from locant.tasks.metrics import metrics_for

Row = dict[str, Any]

# Sources in words, as multiples of the longest in training: above the first, up to the second.
_BANDS = {"within": (-1, 1), "up_to_twice": (1, 2), "over_twice": (2, math.inf)}
_RUN_COLUMNS = ("steps", "target_tokens", "parameters", "train_seconds")
_SPLIT_COLUMNS = ("bleu", "chrf", "perplexity", "sentences", "cut", "synthetic", "sha256")


def run_rows(folder: Path) -> list[Row]:
    return result_rows(select([folder]))


def result_rows(selection: Selection) -> list[Row]:
    merged = len({each.sweep.path for each in selection.outcomes}) > 1
    further = {
        name: {(each.label, each.entry["seed"]): each.run for each in found}
        for name, found in selection.scorings.items()
    }
    rows = []
    for outcome, keys in zip(selection.outcomes, _varied_keys(selection), strict=True):
        row = _names(outcome) | {"folder": outcome.entry["folder"], "status": outcome.status}
        if run := outcome.run:
            row |= {key: run.results[key] for key in _RUN_COLUMNS}
            row |= _of_translation(run) if run.task.translates else _of_other_task(run)
            row |= {f"{split}_{run.metric.name}": run.score(split) for split in run.folder.splits()}
            row |= _by_length(run, selection) | _costs(run)
        for name, runs in further.items():
            if other := runs.get((outcome.label, outcome.entry["seed"])):
                split = "test" if "test" in other.results else "dev"
                row[f"{split}_{other.metric.name}_on_{name}"] = other.score(split)
        rows.append(row | keys | ({"sweep": str(outcome.sweep.path)} if merged else {}))
    return rows


def curve_rows(selection: Selection) -> list[Row]:
    return [
        _names(outcome) | keys | {"step": row["step"]} | row
        for outcome, keys in zip(selection.outcomes, _varied_keys(selection), strict=True)
        for row in (outcome.run.history if outcome.run else [])
    ]


def _names(outcome: Outcome) -> Row:
    return {"variant": outcome.label, "seed": outcome.entry["seed"]}


def _varied_keys(selection: Selection) -> list[Row]:
    """For each run, its value of every config key that varies in the study."""
    settings = [flatten(each.config) for each in selection.outcomes]
    keys = [key for key in varying(settings) if key != "seed"] if settings else []
    return [{key: each[key] for key in keys} for each in settings]


def _costs(run: Run) -> Row:
    """What older runs did not record."""
    wall = run.log[-1].get("wall_seconds") if run.log else None
    costs = {"flops": run.results.get("flops"), "wall_seconds": wall}
    return {key: value for key, value in costs.items() if value is not None}


def _by_length(run: Run, selection: Selection) -> Row:
    """Any BLEU and the study's metric on the test set, in the fixed bands and in the user's."""
    if not (run.task.has_lengths and "test" in run.results):
        return {}
    [limit], unit = training_limits([run]), length_unit([run])
    edges = sorted(set(selection.choices.bands))
    bands = {name: (low * limit, high * limit) for name, (low, high) in _BANDS.items() if limit}
    bands |= {f"{low + 1}_to_{high}_{unit}": (low, high) for low, high in pairwise([0, *edges])}
    bands |= {f"over_{edge}_{unit}": (edge, math.inf) for edge in edges[-1:]}
    lengths, row = source_lengths(run.text("test", "source"), [run]), Row()
    metrics = [METRICS["bleu"]] * run.task.translates + [run.metric]
    counts = {metric: run.counts("test", metric) for metric in metrics}
    for band, (low, high) in bands.items():
        if (inside := (low < lengths) & (lengths <= high)).any():
            row |= {f"test_{m.name}_{band}": m.total(each[inside]) for m, each in counts.items()}
            row[f"test_sentences_{band}"] = int(inside.sum())
    return row


def _of_other_task(run: Run) -> Row:
    config, task = run.config, run.task
    row: Row = {"task": task.name}
    if task.suite and task.subtask(config):
        row[task.suite.name] = task.subtask(config)
    row |= {"unit": task.unit, "metric": run.metric.name}
    row["signature"] = run.scoring["signature"]
    for split in run.folder.splits():
        scores = run.results[split]
        columns = {each.name: run.score(split, each) for each in metrics_for(config)}
        columns |= {f"perplexity_at_{n}": x for n, x in scores.get("by_length", {}).items()}
        columns |= {"loss": scores["loss"], "examples": scores["sentences"]}
        columns |= {key: scores[key] for key in ("synthetic", "sha256")}
        row |= {f"{split}_{key}": value for key, value in columns.items()}
    row["learning_rate"] = config.train.learning_rate
    return row | ({"search": run.search} if run.search else {})


def _of_translation(run: Run) -> Row:
    results, splits = run.results, run.folder.splits()
    row = {key: run.scoring[key] for key in ("beam", "alpha", "signature")}
    for split in splits:
        row |= {f"{split}_{key}": results[split][key] for key in _SPLIT_COLUMNS}
    row["training_words"] = training_limits([run])[0]
    row |= {f"{split}_exact_match": run.score(split, METRICS["exact_match"]) for split in splits}
    row["learning_rate"] = run.config.train.learning_rate
    for name in sorted(PAPER_METRICS.keys() & {run.metric.name, run.config.decode.paper_metric}):
        row |= {f"{split}_{name}": run.score(split, METRICS[name]) for split in splits}
    return row | {"search": run.search}
