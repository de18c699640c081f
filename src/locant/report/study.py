"""A sweep as its report sees it: arms of finished runs, and the comparisons between them."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from locant.config.keys import freeze
from locant.config.schema import Config
from locant.metrics.metric import Metric
from locant.nouns import count_of
from locant.report.run import Run, outcomes
from locant.report.systems import by_subtask
from locant.report.wording import listed, span
from locant.runs.sweep import SweepFolder, variants
from locant.statistics import comparison
from locant.statistics.comparison import Comparison, Pair
from locant.statistics.difference import Difference, Sample
from locant.tasks.metrics import metric_for
from locant.tasks.registry import describe


@dataclass(eq=False)
class Arm:
    """A variant, with those of its runs that count."""

    label: str
    config: Config  # of its first run, or as planned
    metric: Metric
    runs: list[Run]
    missing: dict[int, str]  # why, for each seed that is left out

    @property
    def subtask(self) -> str:
        return describe(self.config).subtask(self.config)

    @property
    def seeds(self) -> str:
        """The number of seeds in words, such as `3`, or `2, 1 diverged`."""
        absent = (f"{count} {why}" for why, count in Counter(self.missing.values()).items())
        return ", ".join([str(len(self.runs)), *absent])

    def sample(
        self, split: str, metric: Metric, among: Bool[np.ndarray, " sentences"] | slice = np.s_[:]
    ) -> Sample:
        return Sample.of(np.stack([run.counts(split, metric)[among] for run in self.runs]), metric)


class Study:
    """A sweep folder's arms and comparisons, from the saved files alone."""

    def __init__(self, path: str | Path) -> None:
        self.folder = SweepFolder.open(path)
        self.manifest = self.folder.manifest()
        self.outcomes = outcomes(self.folder, self.manifest)
        self.arms = {label: self._arm(label) for label in variants(self.manifest)}
        configs = {label: arm.config for label, arm in self.arms.items()}
        self._subtasks = by_subtask(configs)
        # An average over tasks needs all of them on one split.
        enough = all if self.spans_suite else any
        self.split = (
            "test" if self.runs and enough("test" in r.results for r in self.runs) else "dev"
        )
        for arm in self.arms.values():
            self._set_aside_odd_runs(arm)
        self.config = self.lead.config if self.runs else next(iter(configs.values()), Config())
        self.task = describe(self.config)
        self.metric = metric_for(self.config, self.manifest["metric"])
        self.pairs: list[Pair] = [tuple(pair) for pair in self.manifest["comparisons"]]
        self.other_pairs = [
            pair for labels in self._subtasks for pair in comparison.other_pairs(labels, self.pairs)
        ]

    @property
    def spans_suite(self) -> bool:
        """Whether the variants differ in their subtask of a suite."""
        return len(self._subtasks) > 1

    @property
    def groups(self) -> list[list[Arm]]:
        """The scored arms of each subtask. Any other study is one group."""
        groups = ([arm for arm in self.scored if arm.label in labels] for labels in self._subtasks)
        return [group for group in groups if group]

    @cached_property
    def one_metric(self) -> bool:
        return len({arm.metric.title for arm in self.arms.values()}) <= 1

    @property
    def title(self) -> str:
        return self.metric.title if self.one_metric else "score"

    @property
    def runs(self) -> list[Run]:
        return [run for arm in self.arms.values() for run in arm.runs]

    @property
    def scored(self) -> list[Arm]:
        return [arm for arm in self.arms.values() if arm.runs]

    @property
    def seeds(self) -> dict[str, str]:
        return {label: arm.seeds for label, arm in self.arms.items()}

    def token_budget(self, runs: list[Run]) -> str:
        tokens = [run.results["target_tokens"] for run in runs]
        if min(tokens) < 100_000:
            return count_of(span(tokens), self.task.unit)
        return f"{span([count / 1e6 for count in tokens], ',.2f')} million {self.task.unit}"

    @property
    def measure(self) -> str:
        return f"{self.split} {self.title}"

    @property
    def lead(self) -> Arm:
        """The baseline, or if none of its runs has finished, the first arm that has one."""
        return self.lead_of(self.scored)

    def lead_of(self, arms: list[Arm]) -> Arm:
        """The baseline, or in a subtask without it, the arm that others are compared against."""
        against = {pair[1] for pair in self.manifest["comparisons"] if self.spans_suite}
        return min(
            arms, key=lambda a: (a.label != self.manifest["baseline"], a.label not in against)
        )

    def naming(self, labels: list[str]) -> str:
        return "every variant" if len(labels) == len(self.arms) > 1 else listed(labels)

    def beside_lead(self, split: str, same_metric: bool = True) -> list[Arm]:
        """The arms that may share a plot or a band of lengths with their group's lead."""
        return [
            arm
            for group in self.groups
            for arm in group
            if not any(
                r.mismatch(self.lead_of(group).runs[0], split, same_metric) for r in arm.runs
            )
        ]

    def unmade(self, pairs: list[Pair]) -> dict[Pair, str]:
        """The comparisons that cannot be made, each with the reason."""
        return {pair: why for pair in pairs if (why := self._obstacle(pair))}

    def _obstacle(self, pair: Pair) -> str | None:
        for label in pair:
            if label not in self.arms or not self.arms[label].runs:
                return f"{label} has no run with a score"
        system, against = (self.arms[label].runs[0] for label in pair)
        if len(system.text(self.split, "source")) < 2:
            return f"only one {self.task.example}"
        return system.mismatch(against, self.split)

    @cached_property
    def samples(self) -> dict[str, Sample]:
        return {arm.label: arm.sample(self.split, arm.metric) for arm in self.scored}

    @cached_property
    def declared(self) -> list[Comparison]:
        return comparison.declared(self._differences(self.pairs), family=len(self.pairs))

    @cached_property
    def exploratory(self) -> list[Comparison]:
        differences = self._differences(self.other_pairs)
        return [comparison.exploratory(*item) for item in differences.items()]

    @cached_property
    def winners(self) -> set[str]:
        """The labels that are shown to beat the rest of their group."""
        made = self.declared + self.exploratory
        groups = ({arm.label: self.samples[arm.label] for arm in group} for group in self.groups)
        return {
            best for samples in groups if (best := comparison.winner(samples, made)) is not None
        }

    def _differences(self, pairs: list[Pair]) -> dict[Pair, Difference]:
        return {
            pair: Difference(self.samples[pair[0]], self.samples[pair[1]])
            for pair in pairs
            if not self._obstacle(pair)
        }

    def _arm(self, label: str) -> Arm:
        found = [each for each in self.outcomes if each.entry["variant"] == label]
        found.sort(key=lambda each: each.entry["seed"])
        runs = [each.run for each in found if each.run]
        missing: dict[int, str] = {e.entry["seed"]: e.status for e in found if not e.run}
        changes = self.manifest["planned"].get(found[0].entry["folder"], {})
        config = runs[0].config if runs else freeze(self.manifest.get("base", {}), changes)
        return Arm(label, config, metric_for(config, self.manifest["metric"]), runs, missing)

    def _set_aside_odd_runs(self, arm: Arm) -> None:
        """Keeps the runs that were scored like the first, and meant to train as long."""
        runs, arm.runs = arm.runs, []
        for run in runs:
            first = arm.runs[0] if arm.runs else run
            if why := run.mismatch(first, self.split):
                arm.missing[run.config.seed] = f"with {why}"
            elif run.config.train.steps != first.config.train.steps:
                arm.missing[run.config.seed] = "with another number of steps"
            elif not math.isfinite(run.score(self.split)):
                arm.missing[run.config.seed] = "with no finite score"
            else:
                arm.runs.append(run)
