"""Each system's score on each subtask of a suite, and their average."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from locant.report.formats import Cell, Table
from locant.report.study import Arm, Study
from locant.report.systems import systems
from locant.report.wording import listed, span
from locant.tasks.description import Suite
from locant.tasks.metrics import metrics_for


class _System(NamedTuple):
    arms: dict[str, Arm]  # for each subtask on which it has a score
    average: Cell | None


class SuiteScores:
    def __init__(self, study: Study, suite: Suite) -> None:
        self._study, self._suite = study, suite
        configs = {label: arm.config for label, arm in study.arms.items() if arm.subtask}
        self._metrics = {arm.subtask: metrics_for(arm.config) for arm in study.arms.values()}
        self._subtasks = [name for name in suite.subtasks if name in self._metrics]
        found: dict[str, dict[str, Arm]] = {}
        for label, name in systems(configs, tuned="tuning" in study.manifest).items():
            arms, arm = found.setdefault(name, {}), study.arms[label]
            if arm.runs:
                arms.setdefault(arm.subtask, arm)
        self._systems = {name: _System(arms, self._average(arms)) for name, arms in found.items()}

    def table(self) -> Table:
        subtasks, split = self._subtasks, self._study.split
        rows: list[list[Cell | str]] = [
            [
                name,
                span(len(arm.runs) for arm in arms.values()) if arms else "0",
                *(Cell.spread(self._scores(arms[t])) if t in arms else "-" for t in subtasks),
                average or "-",
            ]
            for name, (arms, average) in self._systems.items()
        ]
        exceptions = [
            f"{name} is {_mean_of(titles)}"
            for name in subtasks
            if (titles := [metric.title for metric in self._metrics[name]]) != ["accuracy"]
        ]
        notes = [
            f"Each system's {split} score on each task: mean ± standard deviation over seeds.",
            f"A score is accuracy{', but ' * bool(exceptions)}{'; '.join(exceptions)}.",
            f"The average is over {self._coverage()}, and is no leaderboard score.",
        ]
        for title, members in self._suite.merged.items():
            if present := [name for name in members if name in subtasks]:
                notes.append(f"{title} counts once, as {_mean_of(present)}.")
        notes += [
            "A system has none if it lacks a task, or was scored on another set than the rest."
        ]
        titles = ["system", "seeds", *subtasks, "average"]
        return Table(self._suite.name, " ".join(notes), titles, rows)

    def finding(self) -> str:
        averages = [
            f"{system.average.numbers['']:.1f} for {name}"
            for name, system in self._systems.items()
            if system.average
        ]
        if not averages:
            return "No system has a score on every task, so there is no average."
        untested = " Differences between averages are not tested." * (len(averages) > 1)
        return (
            f"The average {self._study.split} score over {self._coverage()} is "
            f"{listed(averages)}.{untested}"
        )

    def _terms(self, subtasks: Collection[str]) -> list[list[str]]:
        """The terms of the average, each with the subtasks that it is the mean of."""
        merged = [[t for t in members if t in subtasks] for members in self._suite.merged.values()]
        alone = [[t] for t in subtasks if not any(t in members for members in merged)]
        return alone + [members for members in merged if members]

    def _coverage(self) -> str:
        covered, whole = len(self._terms(self._subtasks)), len(self._terms(self._suite.subtasks))
        return f"{covered} of {self._suite.title}'s {whole} tasks"

    def _average(self, arms: dict[str, Arm]) -> Cell | None:
        comparable = self._study.beside_lead(self._study.split)
        if any(arms.get(name) not in comparable for name in self._subtasks):
            return None
        scores = {name: self._scores(arm) for name, arm in arms.items()}
        if len({tuple(run.config.seed for run in arm.runs) for arm in arms.values()}) > 1:
            # No seed has an average across subtasks, so there is no spread.
            scores = {name: values.mean(keepdims=True) for name, values in scores.items()}
        terms = [np.mean([scores[t] for t in term], axis=0) for term in self._terms(self._subtasks)]
        return Cell.spread(np.mean(terms, axis=0))

    def _scores(self, arm: Arm) -> Float[np.ndarray, " seeds"]:
        """Each seed's score. A subtask with two metrics counts as their mean."""
        split = self._study.split
        return np.mean([arm.sample(split, m).scores for m in metrics_for(arm.config)], axis=0)


def _mean_of(names: list[str]) -> str:
    return "the mean of " * (len(names) > 1) + listed(names)
