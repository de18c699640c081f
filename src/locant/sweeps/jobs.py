"""What is left to do for a planned run: its training, and its scorings."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from locant.config.schema import Config
from locant.runs.damage import UNREADABLE, can_be_mended, damage, is_readable
from locant.runs.folder import RunFolder
from locant.runs.sweep import SweepFolder, run_status
from locant.sweeps.experiment import PlannedRun, Scoring
from locant.sweeps.worker import ScoringJob
from locant.system.terminal import warn


def _is_done(folder: RunFolder, config: Config) -> bool:
    return bool(folder.results() and folder.results_for(folder.identity().for_config(config)))


def is_scored(folder: RunFolder, source: RunFolder, config: Config) -> bool:
    if damage(folder) or not folder.results():
        return False
    wanted = replace(folder.identity(), run=source.identity().run).scored_under(config)
    return bool(folder.results_for(wanted))


def weights_folder(sweep: SweepFolder, run: PlannedRun) -> RunFolder:
    return RunFolder(sweep.path / (run.source or run.folder))


def must_train(sweep: SweepFolder, run: PlannedRun) -> bool:
    """Whether the run has training left. A damaged one has none: it stays as it is."""
    folder = weights_folder(sweep, run)
    try:
        return not run.source and not _is_done(folder, run.config) and is_readable(folder)
    except UNREADABLE:
        return False


def can_be_scored(sweep: SweepFolder, run: PlannedRun) -> bool:
    """Whether the run's weights are the final ones."""
    source = weights_folder(sweep, run)
    has_ended = run_status(source, run.config.train.steps) in ("finished", "imported")
    return has_ended and not must_train(sweep, run) and not damage(source)


def due_scorings(sweep: SweepFolder, run: PlannedRun) -> list[Scoring]:
    """The scorings that are not done, and whose weights are ready."""
    if not (run.scorings and can_be_scored(sweep, run)):
        return []
    source = weights_folder(sweep, run)
    return [
        scoring
        for scoring in run.scorings
        if not is_scored(RunFolder(sweep.path / scoring.folder), source, scoring.config)
    ]


def scoring_job(sweep: SweepFolder, run: PlannedRun, scoring: Scoring) -> ScoringJob:
    weights = run.source or run.folder
    if not Path(weights).is_absolute():  # so that the sweep can be moved
        weights = os.path.relpath(weights, scoring.folder)
    return ScoringJob(scoring.config, sweep.path / scoring.folder, weights)


def mend(sweep: SweepFolder, runs: Iterable[PlannedRun]) -> None:
    """Sets damaged results aside, so that their runs end once more from their checkpoints."""
    for name in dict.fromkeys(run.folder for run in runs if not run.source):
        folder = RunFolder(sweep.path / name)
        if not (fault := damage(folder)):
            continue
        if can_be_mended(folder):
            folder.set_results_aside()
            warn(f"{fault} The run will be scored again.")
        else:
            warn(f"{fault} Restore it, or delete {folder.path} to train that run again.")


def has_ended(sweep: SweepFolder, run: PlannedRun) -> bool:
    return not (must_train(sweep, run) or due_scorings(sweep, run))


def outstanding(sweep: SweepFolder, runs: Iterable[PlannedRun]) -> list[PlannedRun]:
    """The runs with work left. Those that share weights become one, with all their scorings."""
    merged: dict[str, PlannedRun] = {}
    for run in runs:
        first = merged.setdefault(run.folder, run)
        lead = run if first.source and not run.source else first
        scorings = tuple(dict.fromkeys(first.scorings + run.scorings))
        merged[run.folder] = lead._replace(scorings=scorings)
    return [run for run in merged.values() if not has_ended(sweep, run)]
