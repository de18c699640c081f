"""Takes an experiment from its description to its report, in one folder."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from locant.config.keys import differences, flatten, freeze
from locant.config.load import shipped
from locant.config.schema import SCORING, Count
from locant.config.values import checked
from locant.errors import InputError
from locant.nouns import count_of
from locant.plugins.loading import store
from locant.plugins.registry import PLUGINS
from locant.report.writing import run_rows, write_report
from locant.runs.folder import carried_over
from locant.runs.identity import PATHS, ScoringIdentity
from locant.runs.record import FORMAT
from locant.runs.sweep import RunKey, SweepFolder, SweepRecord, SweepRun
from locant.sweeps.checks import check_variants, check_work, read_inputs, require_loadable_code
from locant.sweeps.experiment import (
    Experiment,
    base_of,
    learning_rates,
    load_experiment,
    plan,
    split_keys,
)
from locant.sweeps.jobs import JobQueue, execute_here
from locant.sweeps.sequential import (
    add_seeds,
    require_seeds_to_add,
    stopping_rule,
    with_stopping_rule,
)
from locant.sweeps.slurm import SweepCluster
from locant.sweeps.stored import StoredStudy, stored_study
from locant.sweeps.study import Wanted, merged
from locant.sweeps.tuning import at_chosen_rates, choose_rates, with_tuning
from locant.sweeps.work import (
    States,
    Work,
    has_scores,
    read_states,
    require_same_study,
    require_same_test_sets,
    with_folders,
    without_errors,
    work_left,
)
from locant.sweeps.workers import Pool, shares
from locant.system import hosts
from locant.system.slurm import require_slurm
from locant.system.terminal import note, warn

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
    moved: Mapping[str, str] | None = None,
) -> list[dict[str, Any]]:
    """Trains what is not yet finished, writes the report, and returns the rows of results.csv.

    `experiment` may be a sweep's folder, whose study then runs again. `moved` maps its data's old
    paths to new ones. `overrides` changes keys of the base config. `jobs` is a number of worker
    processes, or "auto". With `slurm`, a dict of sbatch's options, the runs are only submitted. A
    run that fails does not stop the others: see each row's `status`. `seeds_at_once` trains so
    many in one step. `scaled_down` takes an experiment file's small version.
    """
    experiment = open_experiment(experiment, scaled_down, moved)
    launch = Launch(experiment, workdir, overrides or {}, seeds_at_once)
    if slurm is None:
        launch.train(jobs)
    else:
        launch.submit(slurm, jobs)
    return run_rows(launch.sweep.path)


def open_experiment(
    given: str | Path | Experiment, scaled_down: bool, moved: Mapping[str, str] | None
) -> Experiment:
    """The experiment that a name, a file or a sweep's folder holds."""
    is_folder = not isinstance(given, Experiment) and _is_folder(given)
    if moved and not is_folder:
        raise InputError("--moved goes with a sweep's folder. Otherwise change the config's paths.")
    if scaled_down and (is_folder or isinstance(given, Experiment)):
        raise InputError("--scaled-down picks from an experiment file, so give its name or path.")
    if isinstance(given, Experiment):
        return given
    return stored_study(given, moved) if is_folder else load_experiment(given, scaled_down)


def _is_folder(name: str | Path) -> bool:
    """A shipped experiment's name means that experiment, even beside a folder of the same name."""
    return str(name) not in shipped("experiment") and Path(name).expanduser().is_dir()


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
        self.sweep = SweepFolder(workdir)
        self._at_once = checked("seeds_at_once", seeds_at_once, Count)
        self._source = experiment if isinstance(experiment, StoredStudy) else None
        self._rule = stopping_rule(experiment)
        self.interim_seeds = self._rule.looks if self._rule else ()
        if self._rule:
            experiment = replace(experiment, seeds=self.interim_seeds[0])
        self._wanted = _wanted(experiment, self.sweep.read(), flatten(overrides))
        if len(self._wanted.runs) >= _RUNS_THAT_TAKE_SECONDS:
            note(f"Checking {len(self._wanted.runs):,} runs.")
        try:
            self._check()
        except InputError as error:
            raise (self._source.explained(error) if self._source else error) from None

    def _check(self) -> None:
        stored = self._stored(self.sweep.read())
        self.states = read_states(self.sweep, stored.all_runs, everything=True)
        # The settings are compared first, since reading the data can take long.
        record, runs = self._merged(stored, self.states, {})
        self._inputs = read_inputs(self.sweep, record, runs, self.states)
        self.tasks = self._inputs.training
        self.record = self._planned(stored, self.states)
        if self._source:
            is_in_place = self._source.folder.path.resolve() == self.sweep.path.resolve()
            keys = {key.removeprefix("evaluate.") for key in self._wanted.overrides}
            self._source.require_same_inputs(self.record, is_in_place and bool(keys & SCORING))
            note(self._source.needs())
        check_work(self.sweep, self.work, self.states)
        check_variants(self.record, dict.fromkeys(key[0] for key in self.keys), self._inputs)
        changed = differences(stored.base, self.record.base) if stored.runs else {}
        for key in sorted(changed.keys() & SCORING):
            old, new = changed[key]
            note(f"{key} was {old!r} and is now {new!r}, so finished runs are scored with that.")

    def _stored(self, record: SweepRecord) -> SweepRecord:
        return self._source.starting_record(self.sweep, self._wanted) if self._source else record

    def _merged(
        self, stored: SweepRecord, states: States, inputs: Mapping[Hashable, ScoringIdentity]
    ) -> tuple[SweepRecord, list[SweepRun]]:
        """The record with this launch in it, and the runs whose inputs must be as they were."""
        wanted, finals = self._wanted, [run.key for run in self._wanted.runs]
        labels = list(dict.fromkeys(run.variant for run in wanted.runs))
        record = merged(stored, wanted, states, inputs)
        record = with_tuning(record, stored, labels, learning_rates(wanted.experiment), states)
        record = at_chosen_rates(record, finals)
        record = with_stopping_rule(record, stored, self._rule, has_scores(stored, states))
        if self._rule:
            require_seeds_to_add(record, wanted.runs, self.interim_seeds[-1])
        # The runs of this launch, in the order in which they train.
        self.keys: list[RunKey] = [
            r.key for r in record.tuning_runs if r.variant in labels
        ] + finals
        # If the training data has another path, the variants that are left out must find it too.
        has_moved = differences(stored.base, record.base).keys() & (PATHS - SCORING)
        listed = {run.key: run for run in record.runs}
        runs = [listed[key] for key in finals]
        if has_moved and stored.runs:
            runs += [run for run in record.runs if run.variant not in labels and run.has_config]
        require_same_study(self.sweep.path, stored, record, runs, states)
        return record, runs

    def _planned(self, stored: SweepRecord, states: States) -> SweepRecord:
        """The record that this launch stores: every run with its identity and its folders."""
        record, _ = self._merged(stored, states, self._inputs.identities)
        record = without_errors(with_folders(record, self.keys, states), self.keys, states)
        require_same_test_sets(self.sweep.path, record.runs + record.further_runs, states)
        return record

    def register(self) -> None:
        """Stores the study. It is planned again, as another launcher may have written meanwhile."""

        def planned(current: SweepRecord) -> SweepRecord:
            stored = self._stored(current)
            self.states = read_states(self.sweep, stored.all_runs, everything=True)
            return self._planned(stored, self.states)

        def with_plugins(record: SweepRecord) -> SweepRecord:
            # Variants that are left out may need earlier plug-ins. Later ones load last, and win.
            is_whole = record.variants.keys() <= {key[0] for key in self.keys}
            new = store(self.sweep.path)
            earlier = [] if is_whole else [each for each in record.plugins if each not in new]
            return replace(record, plugins=(*earlier, *new), directory=str(Path.cwd()))

        self.sweep.update(planned)
        self.record = self.sweep.update(with_plugins)
        keys = set(self.keys)
        for name in {run.weights for run in self.record.all_runs if run.key in keys}:
            if (state := self.states[name]).damage and not state.is_repairable:
                path = self.sweep.path / name
                warn(f"{state.damage} Restore it, or delete {path} to train that run again.")

    @property
    def work(self) -> list[Work]:
        """The work that was left when the launch was checked or stored."""
        return work_left(self.record.all_runs, self.states, self.keys)

    def variants_due(self) -> set[str]:
        return {run.variant for each in self.work for run in (each.run, *each.scorings)}

    def train(self, jobs: int | str | None) -> str:
        """Does the work that is left, and returns the report's short form."""
        if jobs is None:
            self._work_with(
                lambda work: JobQueue(self.sweep, work, self._at_once).run(execute_here)
            )
        else:
            require_loadable_code(self._wanted.runs)
            # A new choice of rates, or more seeds, can give every run work.
            most = len(self.keys) if self.record.tuning or self._rule else len(self.work)
            with Pool(self.sweep, shares(jobs, most)) as pool:
                self._work_with(lambda work: pool.run(work, self._at_once))
        return write_report(self.sweep.path)

    def submit(self, options: Mapping[str, Any], jobs: int | str | None) -> None:
        """Submits the work that is left to Slurm."""
        if (metric := PLUGINS.get(("metric", self.record.metric))) and not metric.source:
            raise InputError(
                f"Slurm's jobs cannot load the metric {self.record.metric!r}, which is defined in "
                "a script or notebook. Move it to a file of its own, and import that."
            )
        cluster = self.cluster(options, jobs)
        require_loadable_code(self._wanted.runs)
        require_slurm()
        self.register()
        if self.record.tuning and not self._left("tuning"):
            choose_rates(self.sweep, self.keys)
        self._add_seeds(lambda work: None)
        cluster.submit(self._left("tuning"), self._left("final"), self.keys)

    def cluster(self, options: Mapping[str, Any], jobs: int | str | None) -> SweepCluster:
        if self._at_once > 1:
            raise InputError("on Slurm each run is a job of its own, so seeds cannot share a step.")
        return SweepCluster(self.sweep, options, jobs)

    def _work_with(self, do: Callable[[Sequence[Work]], None]) -> None:
        self.register()
        due = {each.run.weights for each in self.work}
        listed = {run.key: run.weights for run in self.record.all_runs}
        if ended := sum(listed[key] not in due for key in self.keys):
            have = "has" if ended == 1 else "have"
            note(f"{ended:,} of the {count_of(len(self.keys), 'runs')} {have} already ended.")
        if self.record.tuning:
            do(self._left("tuning"))
            choose_rates(self.sweep, self.keys)
        do(self._left("final"))
        self._add_seeds(do)

    def _add_seeds(self, do: Callable[[Sequence[Work]], None]) -> None:
        """Adds seeds at each interim analysis, which waits for failed and queued runs."""
        for done, wanted in pairwise(self.interim_seeds):
            if self._left("tuning") or self._left("final"):
                note(f"Once {done} seeds have ended, the same command adds more where needed.")
                return
            if not (added := add_seeds(self.sweep, self.keys, done, wanted)):
                return
            self.keys += added
            do(self._left("final"))

    def _left(self, stage: Literal["tuning", "final"]) -> list[Work]:
        """The work that is left now, on the tuning runs or on all the others."""
        record = self.sweep.read()
        runs = record.tuning_runs if stage == "tuning" else record.runs + record.further_runs
        return work_left(runs, read_states(self.sweep, runs), self.keys)


def _wanted(experiment: Experiment, stored: SweepRecord, overrides: Mapping[str, Any]) -> Wanted:
    if isinstance(experiment, StoredStudy):
        return experiment.wanted(overrides)
    base = base_of(experiment, stored.base if stored.runs else None)
    changes = split_keys(overrides)[0]
    if stored.runs:
        # A key that is left open keeps the sweep's value. Otherwise it goes on following each
        # variant's other keys, which no default did before format 3.
        given = freeze(base, changes)
        kept = carried_over(given, stored.base)
        keys = {*differences(given, kept), *(given.unset if stored.first_format < FORMAT else ())}
        base = freeze(base, {key: kept.value(key) for key in keys})
    runs = plan(replace(experiment, base=base), overrides)
    base = replace(freeze(base, changes), seed=0)
    return Wanted(experiment, base, runs, overrides)
