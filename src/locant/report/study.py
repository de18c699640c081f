"""A sweep as its report sees it: arms of finished runs, and the comparisons between them."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from locant.config.keys import freeze
from locant.config.schema import Config
from locant.config.wording import search_in_words
from locant.metrics.metric import Lines, Metric, References
from locant.report.systems import by_glue_task
from locant.report.wording import listed
from locant.runs.folder import RunFolder
from locant.runs.metrics import read_rows
from locant.runs.sweep import Entry, SweepFolder, variants
from locant.statistics import comparison
from locant.statistics.comparison import Comparison, Pair
from locant.statistics.difference import Difference, Sample
from locant.tasks.metrics import metric_for
from locant.tasks.registry import describe


class Run:
    """A finished run's saved files, each read once."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.config, self.manifest = folder, folder.config(), folder.manifest()
        self.results: dict[str, Any] = folder.results() or {}
        self._texts: dict[tuple[str, str], Lines] = {}

    @cached_property
    def log(self) -> list[dict[str, Any]]:
        return read_rows(self.folder.metrics)

    @property
    def training_words(self) -> int:
        return self.manifest["data"]["train"]["longest_source_words"]

    @property
    def search(self) -> str:
        if describe(self.config).translates:
            return search_in_words(self.config.model, self.config.decode)
        return self.results["dev"].get("search", "")

    def text(self, split: str, side: str) -> Lines:
        if (split, side) not in self._texts:
            self._texts[split, side] = tuple(self.folder.text(split, side))
        return self._texts[split, side]

    def references(self, split: str) -> References:
        return References((self.text(split, "reference"),), self.config.data.target_lang)

    def counts(self, split: str, metric: Metric) -> Float[np.ndarray, "sentences counts"]:
        return metric.counts(self.text(split, "hypothesis"), self.references(split))

    def score(self, split: str, metric: Metric) -> float:
        """As recorded. A run from before a metric existed is scored from its outputs."""
        if metric.name in self.results[split]:
            return self.results[split][metric.name]
        return float(metric.score(self.counts(split, metric).sum(axis=0)))

    def mismatch(self, other: "Run", split: str) -> str | None:
        """Why the two runs' scores cannot be compared, if they cannot."""
        if split not in self.results or split not in other.results:
            return f"no {split} set"
        if any(self.text(split, s) != other.text(split, s) for s in ("source", "reference")):
            return f"another {split} set"
        ours, theirs = self.results[split], other.results[split]
        if ours["sha256"] != theirs["sha256"]:
            return f"another {split} set"
        if any(ours.get(key) != theirs.get(key) for key in ("signature", "chrf_signature")):
            return "another metric signature"
        return None


@dataclass(eq=False)
class Arm:
    label: str
    config: Config  # of its first run, or as planned
    runs: list[Run] = field(default_factory=list)
    missing: dict[int, str] = field(default_factory=dict)  # why, for each seed that is left out

    @property
    def seeds(self) -> str:
        """Such as `3`, or `2, 1 diverged`."""
        absent = (f"{count} {why}" for why, count in Counter(self.missing.values()).items())
        return ", ".join([str(len(self.runs)), *absent])

    def sample(
        self, split: str, metric: Metric, among: Bool[np.ndarray, " sentences"] | slice = np.s_[:]
    ) -> Sample:
        return Sample.of(np.stack([run.counts(split, metric)[among] for run in self.runs]), metric)


class Study:
    def __init__(self, path: str | Path) -> None:
        self.folder = SweepFolder.open(path)
        self.manifest = self.folder.manifest()
        self.arms: dict[str, Arm] = {}
        for label in variants(self.manifest):
            entries = [entry for entry in self.manifest["runs"] if entry["variant"] == label]
            self.arms[label] = self._arm(label, sorted(entries, key=lambda entry: entry["seed"]))
        configs = {label: arm.config for label, arm in self.arms.items()}
        self._tasks = by_glue_task(configs)
        # An average over tasks needs all of them on one split.
        enough = all if self.spans_glue else any
        self.split = (
            "test" if self.runs and enough("test" in r.results for r in self.runs) else "dev"
        )
        for arm in self.arms.values():
            self._set_aside_odd_runs(arm)
        self.config = self.lead.config if self.runs else next(iter(configs.values()), Config())
        self.task, self.metric = describe(self.config), self.metric_of(self.config)
        self.pairs: list[Pair] = [tuple(pair) for pair in self.manifest["comparisons"]]
        self.other_pairs = [
            pair for labels in self._tasks for pair in comparison.other_pairs(labels, self.pairs)
        ]

    def metric_of(self, config: Config) -> Metric:
        return metric_for(config, self.manifest["metric"])

    @property
    def spans_glue(self) -> bool:
        """Whether the variants differ in their GLUE task."""
        return len(self._tasks) > 1

    @property
    def groups(self) -> list[list[Arm]]:
        """The scored arms of each GLUE task. Any other study is one group."""
        groups = ([arm for arm in self.scored if arm.label in labels] for labels in self._tasks)
        return [group for group in groups if group]

    @cached_property
    def one_metric(self) -> bool:
        return len({self.metric_of(arm.config).title for arm in self.arms.values()}) <= 1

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

    @property
    def measure(self) -> str:
        return f"{self.split} {self.title}"

    @property
    def lead(self) -> Arm:
        """The baseline, or if none of its runs has finished, the first arm that has one."""
        return self.lead_of(self.scored)

    def lead_of(self, arms: list[Arm]) -> Arm:
        """In a GLUE task without the baseline, the arm that others are compared against."""
        against = {pair[1] for pair in self.manifest["comparisons"] if self.spans_glue}
        return min(
            arms, key=lambda a: (a.label != self.manifest["baseline"], a.label not in against)
        )

    def naming(self, labels: list[str]) -> str:
        return "every variant" if len(labels) == len(self.arms) > 1 else listed(labels)

    def beside_lead(self, split: str, same_metric: bool = True) -> list[Arm]:
        """The arms that may share a plot or a band of lengths with their group's lead."""
        mismatch = self._mismatch if same_metric else Run.mismatch
        return [
            arm
            for group in self.groups
            for arm in group
            if not any(mismatch(run, self.lead_of(group).runs[0], split) for run in arm.runs)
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
        return self._mismatch(system, against, self.split)

    def _mismatch(self, run: Run, other: Run, split: str) -> str | None:
        # Runs with one signature differ in their metric only by the window that its title names.
        same = self.metric_of(run.config).title == self.metric_of(other.config).title
        return run.mismatch(other, split) or (None if same else "another longest window")

    @cached_property
    def samples(self) -> dict[str, Sample]:
        return {
            arm.label: arm.sample(self.split, self.metric_of(arm.config)) for arm in self.scored
        }

    @cached_property
    def declared(self) -> list[Comparison]:
        return comparison.declared(self._differences(self.pairs), family=len(self.pairs))

    @cached_property
    def exploratory(self) -> list[Comparison]:
        differences = self._differences(self.other_pairs)
        return [comparison.exploratory(*item) for item in differences.items()]

    @cached_property
    def winners(self) -> set[str]:
        """At most one in each group."""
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

    def _arm(self, label: str, entries: list[Entry]) -> Arm:
        runs, missing = [], dict[int, str]()
        for entry in entries:
            if (status := self.folder.final_status(entry, self.manifest)) == "finished":
                runs.append(Run(self.folder.run(entry)))
            else:
                missing[entry["seed"]] = status
        changes = self.manifest["planned"].get(entries[0]["folder"], {})
        config = runs[0].config if runs else freeze(self.manifest.get("base", {}), changes)
        return Arm(label, config, runs, missing)

    def _set_aside_odd_runs(self, arm: Arm) -> None:
        """A mean is over runs that were scored alike, and meant to train as long."""
        runs, arm.runs = arm.runs, []
        for run in runs:
            first = arm.runs[0] if arm.runs else run
            if why := self._mismatch(run, first, self.split):
                arm.missing[run.config.seed] = f"with {why}"
            elif run.config.train.steps != first.config.train.steps:
                arm.missing[run.config.seed] = "with another number of steps"
            elif not math.isfinite(run.score(self.split, self.metric_of(run.config))):
                arm.missing[run.config.seed] = "with no finite score"
            else:
                arm.runs.append(run)
