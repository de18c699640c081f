"""Schemes by tasks: their scores and ranks, and what the reader must know of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from locant.benchmarking.ranking import Ranking, rank, seeds_to_show
from locant.benchmarking.records import Records, comparable
from locant.benchmarking.suite import BenchmarkSuite
from locant.benchmarking.tasks import REAL_TEXT, BenchmarkTask
from locant.nouns import count_of
from locant.reporting.formats import listed
from locant.statistics.sample import Sample, combined

LEARNED = 95  # the score on seen lengths below which a task has not been learned


def mean_over_tasks(samples: Sequence[Sample]) -> Sample:
    """Each seed's mean score. The tasks are fixed, and their examples are drawn independently."""
    return combined(samples, [1 / len(samples)] * len(samples), same_test_set=False)


class Score(NamedTuple):
    seen: Sample
    unseen: Sample
    ranking: Ranking | None  # on the unseen lengths. None if the seen ones were not learned
    seen_ranking: Ranking | None = None  # for real text, whose seen lengths are never fully learned
    decimals: int = 1

    @property
    def learned(self) -> bool:
        return self.ranking is not None


Column = dict[str, Score]  # for each scheme that has one


class Scorecard:
    """The scores of schemes on tasks. A scheme that was trained here replaces its record."""

    def __init__(
        self,
        suite: BenchmarkSuite,
        tasks: Sequence[BenchmarkTask],
        named: Sequence[str],
        trained: Records,
        recorded: Records,
        changes: Mapping[str, Any],
        caveats: Sequence[str] = (),
    ) -> None:
        self.suite, self.tasks, self.named, self.changes = suite, tasks, named, changes
        self.trained, self._caveats = trained, caveats
        self._baselines = {name: each for name, each in recorded.items() if name not in trained}
        self._recorded = recorded
        self.records = trained | comparable(self._baselines, tasks, trained)
        self.columns = {task.name: self._column(task) for task in tasks}
        self.averaged = [task for task in tasks if task.is_averaged]
        self.mean = self._mean() if self.averaged else {}

    @property
    def title(self) -> str:
        changes = ", ".join(f"{key}={value}" for key, value in self.changes.items())
        title = f"Benchmark suite {self.suite.generated.version}"
        if not self.averaged:
            title = f"Benchmark on {listed(self.columns)}"
        return f"{title}, changed by {changes}" if changes else title

    @property
    def scores_name(self) -> str:
        titles = {task.metric.title for task in self.tasks}
        return titles.pop() if len(titles) == 1 else "score"

    @property
    def schemes(self) -> list[str]:
        """Best first by the mean, or else by the first task, and then those with no rank."""
        column = self.mean if self.averaged else self.columns[self.tasks[0].name]
        return list(dict.fromkeys([*best_first(column), *self.records]))

    @property
    def failures(self) -> list[str]:
        """A sentence for each scheme whose runs left it without some score."""
        due = {
            name: [t for t in self.tasks if name in (*self.named, *t.protocol.baselines)]
            for name in self.trained
        }
        return [
            f"{scheme} has no score on {listed(lacking)}, where its runs failed."
            for scheme, records in self.trained.items()
            if (lacking := [task.name for task in due[scheme] if task.name not in records])
        ]

    def label(self, scheme: str, shown: str = "") -> str:
        """The scheme's name, or the form of it that is given, marked if its scores are a record."""
        return (shown or scheme) + ("" if scheme in self.trained else " (recorded)")

    def findings(self) -> list[str]:
        """A sentence on the scores and the rank of each named scheme."""
        kinds = [(f"Over {count_of(len(self.averaged), 'generated tasks')}", self.mean)]
        kinds += [(f"On {t.name}", self.columns[t.name]) for t in self.tasks if not t.is_averaged]
        return [
            f"{where}, {_finding(name, column)}"
            for where, column in kinds
            for name in self.named
            if name in column
        ]

    def notes(self) -> list[str]:
        found = self._on_baselines(), self._on_training(), self._on_seeds()
        return [*self.failures, *self._caveats, *(note for notes in found for note in notes)]

    def to_json(self) -> dict[str, Any]:
        tasks = {
            task.name: {
                name: _score_json(score) | self._record_json(name, task)
                for name, score in self.columns[task.name].items()
            }
            for task in self.tasks
        }
        return {
            "suite": self.suite.generated.version,
            "changes": dict(self.changes),
            "tasks": tasks,
            "mean": {name: _score_json(score) for name, score in self.mean.items()},
            "notes": self.notes(),
        }

    def by_multiple(self, scheme: str, task: BenchmarkTask) -> dict[float, Sample]:
        counts = self.records[scheme][task.name].counts
        bands = {multiple: band & task.novel for multiple, band in task.multiples.items()}
        return {x: task.sample(counts, band) for x, band in bands.items() if band.any()}

    def _column(self, task: BenchmarkTask) -> Column:
        found = {s: each[task.name] for s, each in self.records.items() if task.name in each}
        seen, unseen = (
            {scheme: task.sample(record.counts, among) for scheme, record in found.items()}
            for among in (~task.unseen, task.unseen)
        )
        if task.is_averaged:
            return _ranked(seen, unseen, [x for x in found if _is_learned(seen[x])])
        column = _ranked(seen, unseen, found)
        return {
            name: column[name]._replace(seen_ranking=ranking, decimals=task.decimals)
            for name, ranking in rank(seen).items()
        }

    def _mean(self) -> Column:
        columns = [self.columns[task.name] for task in self.averaged]
        names = [name for name in self.records if all(name in column for column in columns)]
        return _ranked(
            {name: mean_over_tasks([column[name].seen for column in columns]) for name in names},
            {name: mean_over_tasks([column[name].unseen for column in columns]) for name in names},
            [name for name in names if all(column[name].learned for column in columns)],
        )

    def _on_baselines(self) -> Iterator[str]:
        remedy = "pass --fresh-baselines to train the baselines"
        if without := [task.name for task in self.tasks if not task.protocol.baselines]:
            yield f"Only the schemes that you name are on {listed(without)}, for lack of baselines."
        untrained = [t for t in self.tasks if not self.trained.keys() >= {*t.protocol.baselines}]
        if unrecorded := [task.name for task in untrained if not self._recorded_beside(task)]:
            yield (
                f"There are no recorded baselines for {listed(unrecorded)}, so the scorecard holds "
                f"only what was trained here. Name more schemes to compare with, or {remedy}."
            )
        by_tasks: dict[str, list[str]] = {}
        for scheme in self._baselines:
            due = (task.name for task in self.tasks if scheme in self._recorded_beside(task))
            if lacking := [task for task in due if scheme not in self.columns[task]]:
                by_tasks.setdefault(listed(lacking), []).append(scheme)
        for tasks, schemes in by_tasks.items():
            yield (
                f"There is no record of {listed(schemes)} on {tasks} for this version, recipe and "
                f"vocabulary, and no other is mixed in. Name them to train them, or {remedy}."
            )

    def _recorded_beside(self, task: BenchmarkTask) -> list[str]:
        """The schemes with a record of any recipe on the task, or on any generated one if it is."""
        return [
            scheme
            for scheme, by_task in self._recorded.items()
            if task.name in by_task or (task.is_averaged and by_task.keys() - REAL_TEXT.keys())
        ]

    def _on_training(self) -> Iterator[str]:
        for name, records in self.records.items():
            if diverged := sum(record.diverged for record in records.values()):
                yield f"{name} diverged in {count_of(diverged, 'runs')}, which scored 0."
            if name not in self.named:
                continue
            tasks = [task.name for task in self.averaged if task.name in records]
            if unlearned := [task for task in tasks if not self.columns[task][name].learned]:
                learned = " ".join(task for task in tasks if task not in unlearned)
                yield (
                    f"{name} stays under {LEARNED} on the seen lengths of {listed(unlearned)}, "
                    "which gives no evidence about length. So it has no rank there, or on the mean."
                ) + (f" To rank it on the others: --tasks {learned}." if learned else "")
        if any(len(x.seeds) == 1 for each in self.records.values() for x in each.values()):
            yield "A scheme with one seed is never shown to differ from another."

    def _on_seeds(self) -> Iterator[str]:
        for name, task in product(self.named, self.averaged):
            score = self.columns[task.name].get(name)
            if score and score.ranking and (rivals := score.ranking.all_or_none):
                seeds = max(seeds_to_show(each) for each in rivals)
                yield (
                    f"On {task.name}'s unseen lengths, between {name} and "
                    f"{listed(each.against for each in rivals)}, one side always solves the task "
                    f"and the other never. Showing so may take --seeds {seeds}."
                )

    def _record_json(self, name: str, task: BenchmarkTask) -> dict[str, Any]:
        record = self.records[name][task.name]
        fields = ("recipe", "seeds", "diverged", "learning_rate", "parameters", "flops_ratio")
        means = {f"{x:g}": float(sample.mean) for x, sample in self.by_multiple(name, task).items()}
        found: dict[str, Any] = {"by_multiple": means, "recorded": name not in self.trained}
        found["step_seconds"] = record.step_seconds if name in self.trained else None
        found["steps"] = list(record.steps)
        return found | {field: getattr(record, field) for field in fields}


def _finding(name: str, column: Column) -> str:
    seen, unseen, ranking, seen_ranking, decimals = column[name]
    text = f"{name} has a mean {seen.metric.title} of {seen.mean:.{decimals}f} on seen lengths"
    if not ranking:
        return f"{text}. It has no rank, since it did not learn every task."
    text += f" and {unseen.mean:.{decimals}f} on unseen ones"
    if not ranking.comparisons:
        return f"{text}."
    text += f", where it ranks {ranking.rank} of {1 + len(ranking.comparisons)}. {ranking.verdict}"
    if seen_ranking:
        text += f" On seen lengths it ranks {seen_ranking.rank}. {seen_ranking.verdict}"
    return text


def best_first(column: Column) -> list[str]:
    """The schemes by their ranks, and then those that have none."""
    ranks = {name: score.ranking.rank for name, score in column.items() if score.ranking}
    return sorted(column, key=lambda name: ranks.get(name, len(ranks) + 1))


def _is_learned(seen: Sample) -> bool:
    return round(float(seen.mean), 6) >= LEARNED  # the mean of the seeds' scores is inexact


def _ranked(
    seen: Mapping[str, Sample], unseen: Mapping[str, Sample], learned: Iterable[str]
) -> Column:
    rankings = rank({name: unseen[name] for name in learned})
    return {name: Score(seen[name], unseen[name], rankings.get(name)) for name in seen}


def _score_json(score: Score) -> dict[str, Any]:
    found: dict[str, Any] = {"metric": score.seen.metric.name}
    for kind, sample in {"seen": score.seen, "unseen": score.unseen}.items():
        found |= {kind: float(sample.mean), f"{kind}_by_seed": sample.scores.tolist()}
    if score.seen_ranking:
        found |= {f"seen_{key}": x for key, x in score.seen_ranking.to_json().items()}
    if not score.ranking:
        return found | {"learned": False, "against": {}, "rank": None, "rank_interval": None}
    return found | {"learned": True} | score.ranking.to_json()
