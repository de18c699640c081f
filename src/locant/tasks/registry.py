"""Looks up a task's description and metrics. A new task is a folder here, and a line below."""

import importlib
from collections.abc import Sequence
from typing import Any

from locant.config.schema import Config
from locant.config.schema.declaration import Trait
from locant.errors import InputError
from locant.metrics.custom import CUSTOM_METRICS
from locant.metrics.metric import Metric
from locant.tasks.description import Description

_PACKAGES = (
    "translation",
    "language_model",
    "summarisation",
    "masked_lm",
    "classification",
    "images",
    "completion",
)
TASKS: dict[str, Description] = {
    name: importlib.import_module(f"locant.tasks.{name}").DESCRIPTION for name in _PACKAGES
}


def describe(task: Config | str) -> Description:
    """The description of a config's task, or of the task of that name."""
    return TASKS[task if isinstance(task, str) else task.task]


def tasks_with(trait: Trait | None) -> list[str]:
    return [name for name, task in TASKS.items() if task.has(trait)]


def metrics_for(config: Config) -> list[Metric]:
    """The run's metrics, with the main one first."""
    return describe(config).metrics(config)


def metric_for(config: Config, name: str = "") -> Metric:
    """The task's metric of that name, or with no name its main one. It may be a custom one."""
    task, metrics = describe(config), {metric.name: metric for metric in metrics_for(config)}
    if name in metrics and name in CUSTOM_METRICS:
        raise InputError(f"{name!r} is the name of a built-in metric. Rename yours.")
    if task.gives_answers:
        metrics |= {key: metric for key, metric in CUSTOM_METRICS.items() if key not in metrics}
    if name and name not in metrics:
        whose = f"the task {task.name}"
        if task.suite and task.subtask(config):
            whose = f"{task.suite.title}'s {task.subtask(config)}"
        choices = f"one of {', '.join(metrics)}" if len(metrics) > 1 else next(iter(metrics))
        hint = task.metric_hint(name)
        raise InputError(f"metric must be {choices} for {whose}, not {name!r}. {hint}".strip())
    return metrics[name or next(iter(metrics))]


def task_scores(
    config: Config,
    hypotheses: Sequence[str],
    references: Sequence[str],
    vocabulary_sha256: str = "",
) -> dict[str, Any]:
    """Scores a line of output for each example, as the run folder holds them."""
    if len(hypotheses) != len(references) or not references:
        raise ValueError("there must be as many hypotheses as references, and at least one")
    scores = describe(config).scores(config, hypotheses, references, vocabulary_sha256)
    return scores | {"metric": metric_for(config).name, "sentences": len(references)}
