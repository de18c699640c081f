"""Trains a suite's baselines for the records that ship with locant, and ranks those records."""

from collections.abc import Sequence
from pathlib import Path

from locant.benchmarking import records
from locant.benchmarking.launch import SEEDS, Benchmark
from locant.benchmarking.scorecard import Scorecard
from locant.benchmarking.suite import BenchmarkSuite
from locant.errors import LocantError
from locant.sweeps.experiment import slug
from locant.system.terminal import note


def record(
    suite: BenchmarkSuite,
    schemes: Sequence[str],
    workdir: Path,
    jobs: str | None = None,
    names: Sequence[str] = (),
    seeds: int = SEEDS,
) -> None:
    """Records the schemes on the named tasks, which share a protocol, or on the generated ones."""
    tasks = [suite.task(name, {}) for name in names or suite.tasks]
    version, _, baselines, folder = tasks[0].protocol
    assert folder, "these tasks have no records"
    stored = records.load(folder)
    recorded = records.comparable(stored, tasks)
    for scheme in schemes or baselines:
        kept = {name: x for name, x in recorded.get(scheme, {}).items() if len(x.seeds) >= seeds}
        if not (due := [task.name for task in tasks if task.name not in kept]):
            note(f"{scheme}: already recorded")
            continue
        # Runs of another version, or for other records, must not pass for these.
        path = workdir / f"{folder.name}-{version}" / slug(scheme)
        benchmark = Benchmark(suite, [scheme], path, tasks=due, seeds=seeds)
        benchmark.train(jobs)
        scores = benchmark.scorecard()
        if scores.failures:
            raise LocantError(f"{scores.failures[0]} See {benchmark.path}.")
        records.save(folder, scheme, stored.get(scheme, {}) | scores.trained[scheme])
        note(f"{scheme}: recorded")


def recorded_scorecard(suite: BenchmarkSuite, names: Sequence[str] = ()) -> Scorecard:
    tasks = [suite.task(name, {}) for name in names or suite.tasks]
    recorded = records.comparable(records.recorded_for(tasks), tasks)
    return Scorecard(suite, tasks, [], recorded, {}, {})
