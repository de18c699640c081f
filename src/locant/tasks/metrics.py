"""Which metrics a run has, and its scores from the lines that it saved."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from locant.config.schema import Config
from locant.errors import InputError
from locant.metrics.labels import ACCURACY, F1, MATTHEWS, PEARSON, SPEARMAN
from locant.metrics.metric import METRICS, Counts, Lines, Metric, References
from locant.metrics.rouge import ROUGE
from locant.metrics.translation import score

_GLUE = {"cola": [MATTHEWS], "mrpc": [F1, ACCURACY], "qqp": [F1, ACCURACY]}
# The metrics of every task but translation.
OTHER_METRICS = {"perplexity", "long_perplexity"} | {
    metric.name for metric in (*ROUGE, ACCURACY, F1, MATTHEWS, PEARSON, SPEARMAN)
}


def metrics_for(config: Config) -> list[Metric]:
    """The main one is first."""
    match config.task:
        case "translation":
            return list(METRICS.values())
        case "language_model":
            lengths = config.data.window_lengths
            metrics = [_perplexity("perplexity", "perplexity", 1, len(lengths))]
            if lengths[-1] > lengths[0]:
                title = f"perplexity at {lengths[-1]:,} tokens"
                metrics.append(_perplexity("long_perplexity", title, len(lengths), len(lengths)))
            return metrics
        case "masked_lm":
            return [_perplexity("perplexity", "masked perplexity", 1, 1)]
        case "summarisation":
            return list(ROUGE)
        case "classification" if config.data.is_regression:
            return [PEARSON, SPEARMAN]
        case "classification":
            return list(_GLUE.get(config.data.glue, [ACCURACY]))
        case "images":
            return [ACCURACY]


def metric_for(config: Config, name: str = "") -> Metric:
    """The task's metric of that name, or with no name its main one."""
    metrics = {metric.name: metric for metric in metrics_for(config)}
    if name and name not in metrics:
        task = f"GLUE's {config.data.glue}" if config.data.glue else f"the task {config.task}"
        longer = name == "long_perplexity" and config.task == "language_model"
        hint = " For long_perplexity, add a longer window to data.eval_lengths." if longer else ""
        choices = "one of " * (len(metrics) > 1) + ", ".join(metrics)
        raise InputError(f"metric must be {choices} for {task}, not {name!r}.{hint}")
    return metrics[name or next(iter(metrics))]


def task_scores(
    config: Config,
    hypotheses: Sequence[str],
    references: Sequence[str],
    vocabulary_sha256: str = "",
) -> dict[str, Any]:
    """Both sequences have a line for each example, as the run folder holds them."""
    if len(hypotheses) != len(references) or not references:
        raise ValueError("there must be as many hypotheses as references, and at least one")
    metrics, language = metrics_for(config), config.data.target_lang
    facts = {"metric": metrics[0].name, "sentences": len(references)}
    if config.task == "translation":
        return score(hypotheses, [references], language, config.decode.paper_metric) | facts
    wanted = References((tuple(references),), language)
    scores = {
        metric.name: float(metric.score(metric.counts(tuple(hypotheses), wanted).sum(axis=0)))
        for metric in metrics
    }
    return scores | facts | {"signature": signature_for(config, vocabulary_sha256)}


def signature_for(config: Config, vocabulary_sha256: str = "") -> str:
    """What must be the same for two scores to be comparable, besides the examples."""
    if config.task == "translation":
        return score(["a"], [["a"]], config.data.target_lang)["signature"]
    parts = [f"task:{config.task}"]
    if config.task in ("language_model", "masked_lm"):
        parts.append(f"vocabulary:{vocabulary_sha256[:8]}")
    if config.task == "masked_lm":
        parts.append(f"mask_rate:{config.train.mask_rate}")
    if config.task == "classification" and config.data.glue:
        parts.append(f"glue:{config.data.glue}")
    parts += [metric.signature(References((), "")) for metric in metrics_for(config)]
    return "|".join(dict.fromkeys(filter(None, parts)))


def _perplexity(name: str, title: str, column: int, windows: int) -> Metric:
    """A line holds a document's number of tokens, then its nats at each window length."""

    def count(hypotheses: Lines, _: References) -> Counts:
        rows = [line.split("\t") for line in hypotheses]
        if any(len(row) != 1 + windows for row in rows):
            raise InputError(f"each line of a language model's scores needs {1 + windows} numbers.")
        return np.array([(row[column], row[0]) for row in rows], float)

    return Metric(
        name,
        title,
        count,
        lambda counts: np.exp(counts[..., 0] / np.maximum(counts[..., 1], 1)),
        lambda _: "",
        lower_is_better=True,
        bounded=False,
    )
