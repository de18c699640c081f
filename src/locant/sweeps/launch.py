"""Takes an experiment from its description to its report, in one folder."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from locant.config.keys import differences, flatten, freeze
from locant.config.schema import SCORING, Count
from locant.config.values import checked
from locant.errors import InputError
from locant.metrics.own import OWN_METRICS
from locant.nouns import count_of
from locant.plugins.registry import PLUGINS, sources
from locant.report.writing import run_rows, write_report
from locant.runs.folder import carried_over
from locant.runs.sweep import Manifest, SweepFolder
from locant.sweeps.backlog import Backlog
from locant.sweeps.checks import check_variants, require_loadable_code
from locant.sweeps.evaluation import split_keys
from locant.sweeps.experiment import (
    Experiment,
    PlannedRun,
    base_of,
    beside_the_paper,
    load_experiment,
    plan,
)
from locant.sweeps.hardware import shares
from locant.sweeps.jobs import has_ended, mend, outstanding
from locant.sweeps.listing import Listing
from locant.sweeps.pool import Imports, Pool
from locant.sweeps.relaunch import enter
from locant.sweeps.sequential import more_seeds, planned_looks, record_looks
from locant.sweeps.slurm import SweepCluster
from locant.sweeps.tuning import choose_rates
from locant.sweeps.worker import train_here
from locant.system import hosts
from locant.system.slurm import require_slurm
from locant.system.terminal import note

_RUNS_THAT_TAKE_SECONDS = 500


def sweep(
    experiment: str | Path | Experiment,
    workdir: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    jobs: int | str | None = None,
    slurm: Mapping[str, Any] | None = None,
    seeds_at_once: int = 1,
    scaled_down: bool = False,
) -> list[dict[str, Any]]:
    """Trains what is not yet finished, writes the report, and returns the rows of results.csv.

    `overrides` changes keys of the base config. `jobs` is a number of worker processes, or "auto".
    With `slurm`, a dict of sbatch's options, the runs are only submitted. A run that fails does
    not stop the others: see each row's `status`. `seeds_at_once` trains so many in one step.
    `scaled_down` takes an experiment file's small version.
    """
    if not isinstance(experiment, Experiment):
        experiment = load_experiment(experiment, scaled_down)
    elif scaled_down:
        raise InputError("scaled_down picks from an experiment file, so give its name or path.")
    launch = Launch(experiment, workdir, overrides or {}, seeds_at_once)
    if slurm is None:
        launch.train(jobs)
    else:
        launch.submit(slurm, jobs)
    return run_rows(launch.sweep.path)


class Launch:
    """One start of an experiment. Building it checks every variant, and writes nothing."""

    def __init__(
        self,
        experiment: Experiment,
        workdir: str | Path,
        overrides: Mapping[str, Any],
        seeds_at_once: int = 1,
    ) -> None:
        if hosts.count() > 1:
            raise InputError("a sweep starts from one process. For several nodes: --slurm nodes=N.")
        self.sweep, self._overrides = SweepFolder(workdir), flatten(overrides)
        self._at_once = checked("seeds_at_once", seeds_at_once, Count)
        stored = self.sweep.manifest()["base"]
        base = base_of(experiment, stored)
        base = carried_over(base, freeze(stored)) if stored else base
        self.looks = planned_looks(experiment)
        seeds = self.looks[0] if self.looks else experiment.seeds
        self.experiment = replace(experiment, base=ConfigDict(asdict(base)), seeds=seeds)
        self._runs = plan(self.experiment, overrides)
        if len(self._runs) >= _RUNS_THAT_TAKE_SECONDS:
            note(f"Checking {len(self._runs):,} runs.")
        self._base = freeze(base, split_keys(overrides)[0], {"seed": 0})
        manifest = self.sweep.manifest()
        self.trials, self.finals = self._enter(manifest)
        self._metric = manifest["metric"]
        self.tasks = check_variants(self.sweep, self.finals, self.trials, self._metric)
        changed = differences(freeze(stored), self._base) if stored else {}
        for key in sorted(changed.keys() & SCORING):
            old, new = changed[key]
            note(f"{key} was {old!r} and is now {new!r}, so finished runs are scored with that.")

    def train(self, jobs: int | str | None) -> str:
        """Trains and scores what is outstanding, and returns the report's short form."""
        at_once = self._at_once
        if jobs is None:
            self._train_with(lambda runs: Backlog(self.sweep, runs, at_once).work(train_here))
        else:
            # A new choice of rates, or more seeds, can give every final run work.
            is_open = self.trials or self.looks
            finals = self.finals if is_open else outstanding(self.sweep, self.finals)
            most = max(len(outstanding(self.sweep, self.trials)), len(finals))
            with Pool(self.sweep, shares(jobs, most), self._imports()) as pool:
                self._train_with(lambda runs: pool.train(runs, at_once))
        return write_report(self.sweep.path)

    def submit(self, options: Mapping[str, Any], jobs: int | str | None) -> None:
        if (own := PLUGINS.get(("metric", self._metric))) and not own.source:
            raise InputError(
                f"Slurm's jobs cannot load the metric {self._metric!r}, which is defined in a "
                "script or notebook. Move it to a file of its own, and import that."
            )
        cluster, imports = self.cluster(options, jobs), self._imports()
        require_slurm()
        self._register()
        self._add_seeds(self.finals.extend)
        cluster.submit(self.trials, self.finals, imports)

    def cluster(self, options: Mapping[str, Any], jobs: int | str | None) -> SweepCluster:
        if self._at_once > 1:
            raise InputError("on Slurm each run is a job of its own, so seeds cannot share a step.")
        return SweepCluster(self.sweep, options, jobs)

    def _train_with(self, train: Callable[[Sequence[PlannedRun]], None]) -> None:
        self._register()
        runs = self.trials + self.finals
        if ended := sum(has_ended(self.sweep, run) for run in runs):
            have = "has" if ended == 1 else "have"
            note(f"{ended:,} of the {count_of(len(runs), 'runs')} {have} already ended.")
        if self.trials:
            train(self.trials)
            self.finals = choose_rates(self.sweep, self.finals)
        train(self.finals)
        self._add_seeds(train)

    def _add_seeds(self, train: Callable[[Sequence[PlannedRun]], None]) -> None:
        """Goes from look to look. A look waits for runs that have failed, or are only submitted."""
        due = self.trials + self.finals
        for done, wanted in pairwise(self.looks):
            if outstanding(self.sweep, due):
                note(f"Once {done} seeds have ended, the same command adds more where needed.")
                return
            if not (due := more_seeds(self.sweep, self.finals, done, wanted)):
                return
            mend(self.sweep, due)
            train(due)

    def _register(self) -> None:
        """Enters the runs again, since another launcher may have written during the checks."""
        with self.sweep.editing() as manifest:
            self.trials, self.finals = self._enter(manifest)
            mend(self.sweep, self.trials + self.finals)

    def _enter(self, manifest: Manifest) -> tuple[list[PlannedRun], list[PlannedRun]]:
        listing, before = Listing(self.sweep, manifest), dict(manifest)
        runs = enter(listing, self.experiment, self._base, self._runs)
        manifest |= beside_the_paper(self.experiment, listing.variants(), self._overrides)
        record_looks(listing, before, self.experiment, self.looks, self._runs)
        return runs

    def _imports(self) -> Imports:
        require_loadable_code(self.finals)
        path = [str(Path(entry).absolute()) for entry in sys.path]
        return Imports(path, sources(), tuple(OWN_METRICS))
