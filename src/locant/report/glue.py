"""Each system's score on each of GLUE's tasks, and their average."""

from typing import NamedTuple, get_args

import numpy as np
from jaxtyping import Float

from locant.config.schema import GlueName
from locant.report.formats import Cell, Table
from locant.report.study import Arm, Study
from locant.report.systems import systems
from locant.report.wording import listed, span
from locant.tasks.metrics import metrics_for

_MNLI = {"mnli", "mnli_mismatched"}


class _System(NamedTuple):
    arms: dict[str, Arm]  # for each task on which it has a score
    average: Cell | None


def table(study: Study) -> Table:
    tasks = _tasks(study)
    rows: list[list[Cell | str]] = [
        [
            name,
            span(len(arm.runs) for arm in arms.values()) if arms else "0",
            *(Cell.spread(_scores(study, arms[t])) if t in arms else "-" for t in tasks),
            average or "-",
        ]
        for name, (arms, average) in _systems(study).items()
    ]
    metrics = {str(arm.config.data.glue): metrics_for(arm.config) for arm in study.arms.values()}
    own = [
        f"{task} is {'the mean of ' * (len(metrics[task]) > 1)}{listed(titles)}"
        for task in tasks
        if (titles := [metric.title for metric in metrics[task]]) != ["accuracy"]
    ]
    notes = [
        f"Each system's {study.split} score on each task: mean ± standard deviation over seeds.",
        f"A score is accuracy{', but ' * bool(own)}{'; '.join(own)}.",
        f"The average is over {_coverage(tasks)}, and is no leaderboard score.",
    ]
    if mnli := sorted(_MNLI.intersection(tasks)):
        notes += [f"MNLI counts once, as {'the mean of ' * (len(mnli) > 1)}{listed(mnli)}."]
    notes += ["A system has none if it lacks a task, or was scored on another set than the rest."]
    return Table("glue", " ".join(notes), ["system", "seeds", *tasks, "average"], rows)


def finding(study: Study) -> str:
    averages = [
        f"{system.average.numbers['']:.1f} for {name}"
        for name, system in _systems(study).items()
        if system.average
    ]
    if not averages:
        return "No system has a score on every task, so there is no average."
    untested = " Differences between averages are not tested." * (len(averages) > 1)
    return (
        f"The average {study.split} score over {_coverage(_tasks(study))} is "
        f"{listed(averages)}.{untested}"
    )


def _tasks(study: Study) -> list[str]:
    planned = {arm.config.data.glue for arm in study.arms.values()}
    return [task for task in get_args(GlueName) if task in planned]


def _averaged(tasks: list[str]) -> list[list[str]]:
    """MNLI's two dev sets are one task."""
    mnli = [task for task in tasks if task in _MNLI]
    return [[task] for task in tasks if task not in _MNLI] + [mnli] * bool(mnli)


def _coverage(tasks: list[str]) -> str:
    return f"{len(_averaged(tasks))} of GLUE's 9 tasks"


def _systems(study: Study) -> dict[str, _System]:
    configs = {label: arm.config for label, arm in study.arms.items() if arm.config.data.glue}
    found: dict[str, dict[str, Arm]] = {}
    for label, name in systems(configs, tuned="tuning" in study.manifest).items():
        arms = found.setdefault(name, {})
        if study.arms[label].runs:
            arms.setdefault(configs[label].data.glue, study.arms[label])
    return {name: _System(arms, _average(study, arms)) for name, arms in found.items()}


def _average(study: Study, arms: dict[str, Arm]) -> Cell | None:
    tasks, comparable = _tasks(study), study.beside_lead(study.split)
    if any(arms.get(task) not in comparable for task in tasks):
        return None
    scores = {task: _scores(study, arm) for task, arm in arms.items()}
    if len({tuple(run.config.seed for run in arm.runs) for arm in arms.values()}) > 1:
        # No seed has an average of its own, so there is no spread.
        scores = {task: values.mean(keepdims=True) for task, values in scores.items()}
    parts = [np.mean([scores[task] for task in part], axis=0) for part in _averaged(tasks)]
    return Cell.spread(np.mean(parts, axis=0))


def _scores(study: Study, arm: Arm) -> Float[np.ndarray, " seeds"]:
    """A task with two metrics counts as their mean."""
    return np.mean([arm.sample(study.split, m).scores for m in metrics_for(arm.config)], axis=0)
