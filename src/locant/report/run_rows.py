"""The rows of a sweep's results.csv: one for each run."""

import math
from pathlib import Path
from typing import Any

from locant.config.schema import PAPER_METRICS
from locant.metrics.translation import METRICS
from locant.report.lengths import source_lengths
from locant.report.run import Outcome, Run, outcomes
from locant.runs.sweep import SweepFolder
from locant.tasks.metrics import metrics_for

Row = dict[str, Any]

# Sources in words, as multiples of the longest in training: above the first, up to the second.
_BANDS = {"within": (-1, 1), "up_to_twice": (1, 2), "over_twice": (2, math.inf)}
_RUN_COLUMNS = ("steps", "target_tokens", "parameters", "train_seconds")
_SPLIT_COLUMNS = ("bleu", "chrf", "perplexity", "sentences", "cut", "synthetic", "sha256")


def run_rows(folder: Path) -> list[Row]:
    sweep = SweepFolder.open(folder)
    return [row_of(outcome) for outcome in outcomes(sweep, sweep.manifest())]


def row_of(outcome: Outcome) -> Row:
    entry, status, run = outcome
    row = {key: entry[key] for key in ("variant", "seed", "folder")} | {"status": status}
    if run:
        row |= {key: run.results[key] for key in _RUN_COLUMNS}
        row |= _of_translation(run) if run.task.translates else _of_other_task(run)
    return row


def _of_other_task(run: Run) -> Row:
    config, task = run.config, run.task
    row: Row = {"task": task.name}
    if task.suite and task.subtask(config):
        row[task.suite.name] = task.subtask(config)
    row |= {"unit": task.unit, "metric": run.metric.name}
    row["signature"] = run.results["dev"]["signature"]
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
    row = {key: results["dev"][key] for key in ("beam", "alpha", "signature")}
    for split in splits:
        row |= {f"{split}_{key}": results[split][key] for key in _SPLIT_COLUMNS}
    row["training_words"] = run.training_words
    if "test" in results:
        bleu, lengths = METRICS["bleu"], source_lengths(run.text("test", "source"), [run])
        counts = run.counts("test", bleu)
        for band, (low, high) in _BANDS.items():
            inside = (low * run.training_words < lengths) & (lengths <= high * run.training_words)
            if inside.any():
                row[f"test_bleu_{band}"] = bleu.total(counts[inside])
                row[f"test_sentences_{band}"] = int(inside.sum())
    row |= {f"{split}_exact_match": run.score(split, METRICS["exact_match"]) for split in splits}
    row["learning_rate"] = run.config.train.learning_rate
    for name in sorted(PAPER_METRICS.keys() & {run.metric.name, run.config.decode.paper_metric}):
        row |= {f"{split}_{name}": run.score(split, METRICS[name]) for split in splits}
    return row | {"search": run.search}
