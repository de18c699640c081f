"""A sweep as its report sees it: arms of finished runs, and the comparisons between them."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from locant.config.schema import Config
from locant.metrics.metric import Metric
from locant.nouns import count_of
from locant.report.run import Run, length_unit, source_lengths, training_limits
from locant.report.selection import Selection, select
from locant.report.systems import by_subtask
from locant.report.wording import listed, span
from locant.statistics import comparison
from locant.statistics.comparison import Comparison, Pair
from locant.statistics.design import Design
from locant.statistics.difference import Difference
from locant.statistics.looks import over_looks
from locant.statistics.sample import Documents, Sample
from locant.tasks.metrics import metric_for
from locant.tasks.registry import describe

Subset = Bool[np.ndarray, " sentences"]

# A length study has at least so many test sources past the longest in training, and such a share.
_FEWEST_UNSEEN, _UNSEEN_SHARE = 10, 0.05


@dataclass(eq=False)
class Arm:
    """A variant, with those of its runs that count."""

    label: str
    config: Config  # of its first run, or as planned
    metric: Metric
    runs: list[Run]
    missing: dict[int, str]  # why, for each seed that is left out
    weights: str  # the same for arms that score the same runs
    documents: dict[str, Documents] = field(default_factory=dict)  # of the splits that have them

    @property
    def subtask(self) -> str:
        return describe(self.config).subtask(self.config)

    @property
    def seeds(self) -> str:
        """The number of seeds in words, such as `3`, or `2, 1 diverged`."""
        absent = (f"{count} {why}" for why, count in Counter(self.missing.values()).items())
        return ", ".join([str(len(self.runs)), *absent])

    def runs_among(self, seeds: float) -> int:
        """How many runs count, of its first so many seeds."""
        counted = {run.config.seed for run in self.runs}
        planned = enumerate(sorted(counted | self.missing.keys()))
        return sum(seed in counted for place, seed in planned if place < seeds)

    def sample(self, split: str, metric: Metric, among: Subset | slice = np.s_[:]) -> Sample:
        counts = np.stack([run.counts(split, metric)[among] for run in self.runs])
        documents = self.documents[split][among] if split in self.documents else None
        return Sample.of(counts, metric, documents)


class Study:
    """A sweep's arms and comparisons, from the saved files alone."""

    def __init__(self, source: str | Path | Selection) -> None:
        self.selection = source if isinstance(source, Selection) else select([source])
        self.manifest, self.outcomes = self.selection.manifest, self.selection.outcomes
        self.choices = self.selection.choices
        self.arms = {label: self._arm(label, c) for label, c in self.selection.configs.items()}
        configs = {label: arm.config for label, arm in self.arms.items()}
        self._subtasks = by_subtask(configs)
        # An average over tasks needs all of them on one split.
        enough = all if self.spans_suite else any
        self.split = (
            "test" if self.runs and enough("test" in r.results for r in self.runs) else "dev"
        )
        for arm in self.arms.values():
            self._set_aside_odd_runs(arm)
        self._find_documents()
        self.config = self.lead.config if self.runs else next(iter(configs.values()), Config())
        self.task = describe(self.config)
        self.metric = metric_for(self.config, self.manifest["metric"])
        self.pairs: list[Pair] = [tuple(pair) for pair in self.manifest["comparisons"]]
        self.other_pairs = [
            pair for labels in self._subtasks for pair in comparison.other_pairs(labels, self.pairs)
        ]

    @cached_property
    def scorings(self) -> dict[str, "Study"]:
        """The same study on each further test set."""
        return {
            name: Study(self.selection._replace(outcomes=found, scorings={}))
            for name, found in self.selection.scorings.items()
        }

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
    def splits(self) -> list[str]:
        """Dev, if every run has it, and the split that is reported."""
        dev = ["dev"] * all("dev" in run.results for run in self.runs)
        return list(dict.fromkeys([*dev, self.split]))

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
    def is_about_length(self) -> bool:
        """Whether enough of the test set is longer than anything that training saw."""
        if not (self.task.has_lengths and self.runs and all(training_limits(self.runs))):
            return False
        subsets = map(self._past_training, self.scored)
        return all(x.sum() >= _FEWEST_UNSEEN and x.mean() >= _UNSEEN_SHARE for x in subsets)

    @cached_property
    def unseen(self) -> Subset | None:
        """The lines that a length study tests. Any other study tests them all."""
        tested = self.is_about_length and not self.choices.all_lengths
        return self._past_training(self.lead) if tested else None

    @cached_property
    def scope(self) -> str:
        """Words to follow the metric's name, if only some lines are tested."""
        if self.unseen is None:
            return ""
        lengths = source_lengths(self.lead.runs[0].text(self.split, "source"), self.runs)
        return f" at unseen lengths ({span(lengths[self.unseen])} {length_unit(self.runs)})"

    @cached_property
    def tested(self) -> dict[str, Sample]:
        """The samples that the comparisons are made on."""
        if self.unseen is None:
            return self.samples
        return {
            a.label: a.sample(self.split, a.metric, self._past_training(a)) for a in self.scored
        }

    @property
    def margin(self) -> float | None:
        return self.manifest["margin"]

    @property
    def looks(self) -> list[int]:
        """The seeds at each planned look, if the sweep added seeds until it was decided."""
        return self.manifest.get("until_decided", {}).get("looks", [])

    @property
    def family(self) -> int:
        """The comparisons to correct for. Dropping a variant does not make the others easier."""
        return len(self.pairs) + self.selection.withdrawn

    @cached_property
    def declared(self) -> list[Comparison]:
        return self.as_of(math.inf)

    def as_of(self, seeds: float) -> list[Comparison]:
        """The declared comparisons after the looks with up to so many seeds."""
        looks, seen, before = self.looks or [1], [], 0
        for look in (each for each in looks if each <= seeds):
            upto = math.inf if look == looks[-1] else look
            grown = {a.label for a in self.scored if a.runs_among(upto) > a.runs_among(before)}
            pairs = [pair for pair in self.pairs if self._is_new(pair, grown, upto, before)]
            seen.append(self.differences(pairs, self.tested, upto))
            before = look
        return over_looks(seen, looks, self.family, self.margin)

    def _is_new(self, pair: Pair, grown: set[str], seeds: float, before: int) -> bool:
        """Whether a look has more of both sides than the last, or is the first to have both."""
        if self._obstacle(pair):
            return False
        now, then = (all(self.arms[label].runs_among(n) for label in pair) for n in (seeds, before))
        return set(pair) <= grown or (now and not then)

    @cached_property
    def exploratory(self) -> list[Comparison]:
        differences = self.differences(self.other_pairs, self.tested)
        return [comparison.exploratory(*item) for item in differences.items()]

    @cached_property
    def winners(self) -> set[str]:
        """The labels that are shown to beat the rest of their group."""
        made = self.declared + self.exploratory
        groups = ({arm.label: self.tested[arm.label] for arm in group} for group in self.groups)
        return {
            best for samples in groups if (best := comparison.winner(samples, made)) is not None
        }

    def differences(
        self, pairs: list[Pair], samples: dict[str, Sample], seeds: float = math.inf
    ) -> dict[Pair, Difference]:
        """Those of the pairs that can be compared, on each arm's first so many seeds."""
        arms = [arm for arm in self.scored if arm.label in samples and arm.runs_among(seeds)]
        found: dict[Pair, Difference] = {}
        while arms:
            alike = [a for a in arms if not a.runs[0].mismatch(arms[0].runs[0], self.split)]
            arms = [arm for arm in arms if arm not in alike]
            runs = {arm.label: arm.runs[: arm.runs_among(seeds)] for arm in alike}
            design = Design(
                {label: samples[label].first(len(runs[label])) for label in runs},
                {label: [run.config.seed for run in runs[label]] for label in runs},
                {arm.label: arm.weights for arm in alike},
            )
            made = (pair for pair in pairs if set(pair) <= runs.keys() and not self._obstacle(pair))
            found |= {pair: design.difference(pair) for pair in made}
        return {pair: found[pair] for pair in pairs if pair in found}

    def _past_training(self, arm: Arm) -> Subset:
        lengths = source_lengths(arm.runs[0].text(self.split, "source"), self.runs)
        return lengths > max(training_limits(self.runs))

    def _arm(self, label: str, config: Config) -> Arm:
        found = [each for each in self.outcomes if each.label == label]
        found.sort(key=lambda each: each.entry["seed"])
        runs = [each.run for each in found if each.run]
        missing = {each.entry["seed"]: each.status for each in found if not each.run}
        metric = metric_for(config, self.manifest["metric"])
        return Arm(label, config, metric, runs, missing, found[0].weights)

    def _find_documents(self) -> None:
        """Gives each arm its splits' documents. A run that lacks them takes another's."""
        known: dict[str, Documents] = {}
        for run in self.runs:
            for split in run.folder.splits():
                text = run.results[split]["sha256"]
                if text not in known and (names := run.folder.documents(split)):
                    known[text] = np.unique(names, return_inverse=True)[1]
        for arm in self.scored:
            texts = {s: arm.runs[0].results[s]["sha256"] for s in arm.runs[0].folder.splits()}
            arm.documents = {split: known[text] for split, text in texts.items() if text in known}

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
