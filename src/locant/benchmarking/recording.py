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
    recorded = records.comparable(records.recorded_for(tasks), tasks)
    for scheme in schemes or baselines:
        if sum(len(x.seeds) >= seeds for x in recorded.get(scheme, {}).values()) == len(tasks):
            note(f"{scheme}: already recorded")
            continue
        # Runs from before a change of version must not pass for this one's.
        path = workdir / f"{'-'.join(names) or 'suite'}-{version}" / slug(scheme)
        benchmark = Benchmark(suite, [scheme], path, tasks=names, seeds=seeds)
        benchmark.train(jobs)
        scores = benchmark.scorecard()
        if scores.failures:
            raise LocantError(f"{scores.failures[0]} See {benchmark.path}.")
        records.save(folder, scheme, scores.trained[scheme])
        note(f"{scheme}: recorded")


def recorded_scorecard(suite: BenchmarkSuite, names: Sequence[str] = ()) -> Scorecard:
    tasks = [suite.task(name, {}) for name in names or suite.tasks]
    recorded = records.comparable(records.recorded_for(tasks), tasks)
    return Scorecard(suite, tasks, [], recorded, {}, {})
