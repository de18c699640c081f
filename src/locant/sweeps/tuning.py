"""Tunes each variant's learning rate: one run at each rate, and the best dev score wins."""

import math
from collections.abc import Sequence
from dataclasses import replace

from locant.config.keys import freeze
from locant.errors import InputError
from locant.report.run import Run
from locant.report.systems import RATE
from locant.runs.sweep import RunKey, SweepFolder, SweepRecord, SweepRun, Tuning, first_by_variant
from locant.sweeps.experiment import TUNING_SEED, learning_rates, scored_like
from locant.sweeps.folders import with_folders
from locant.sweeps.study import Wanted, added_or_replaced, with_runs
from locant.sweeps.work import States, read_states
from locant.system.terminal import note, warn
from locant.tasks.registry import metric_for

_NO_RATE = "no learning rate was chosen"
_WITHOUT_TEST = {"data.test": "", "data.concatenate": 0}


def with_tuning(
    record: SweepRecord, stored: SweepRecord, wanted: Wanted, states: States
) -> SweepRecord:
    """Lists a tuning run for each launched variant and rate, and applies any chosen rate."""
    _require_equal_tuning(record, stored, wanted, states)
    if not (rates := learning_rates(wanted.experiment)):
        return replace(record, tuning=None)
    tuning = record.tuning or Tuning()
    # A variant's tuning runs are all scored as its first was, so that the rates compare fairly.
    begun = {run.variant: config for run in tuning.runs if (config := states[run.folder].config)}
    finals = first_by_variant(run for run in record.runs if run.kind == "final")
    trials = []
    for rate in rates:
        for run in (finals[label] for label in wanted.labels if label in finals):
            config = freeze(run.training, _WITHOUT_TEST, {"seed": TUNING_SEED, RATE: rate})
            config = scored_like(config, begun.get(run.variant, config))
            try:
                metric_for(config, record.metric)
            except InputError:
                raise InputError(
                    f"the tuning runs were not scored by {record.metric}, so it cannot choose "
                    f"their rates. To compare by it: locant report --metric {record.metric}"
                ) from None
            inputs = replace(run.inputs, data={}) if run.inputs else None
            trial = SweepRun(variant=run.variant, kind="tuning", config=config, training=config)
            trials.append(replace(trial, inputs=inputs))
    runs = added_or_replaced((run for run in tuning.runs if run.learning_rate in rates), trials)
    record = replace(record, tuning=replace(tuning, learning_rates=tuple(rates), runs=runs))
    return _at_chosen_rates(record, wanted.keys)


def _require_equal_tuning(
    record: SweepRecord, stored: SweepRecord, wanted: Wanted, states: States
) -> None:
    """Refuses to tune variants differently, or to drop a rate once its score is known."""
    rates, labels = learning_rates(wanted.experiment), wanted.labels
    runs = record.tuning_runs + record.runs
    begun = [run for run in runs if run.kind != "external" and states[run.weights].config]
    if dropped := sorted({run.learning_rate for run in begun if run.kind == "tuning"} - {*rates}):
        raise InputError(
            f"the sweep was also tuned with the learning rates {', '.join(map(str, dropped))}. "
            "The grid can only grow: keep them, or choose another --workdir."
        )
    earlier = stored.tuning.learning_rates if stored.tuning else ()
    for run in (run for run in begun if run.variant not in labels):
        metrics = {metric_for(run.config, each.metric).name for each in (stored, record) if rates}
        if tuple(rates) != earlier or len(metrics) > 1:
            raise InputError(
                f"the sweep also holds {run.variant!r}, which would then be tuned differently "
                "from the rest. Include it, or choose another --workdir."
            )


def _at_chosen_rates(record: SweepRecord, launched: Sequence[RunKey]) -> SweepRecord:
    """The record with the launched final runs at their variants' rates, where those are known."""
    chosen, keys = record.tuning.chosen if record.tuning else {}, set(launched)
    due = [r for r in record.runs if r.key in keys and r.kind == "final" and r.variant in chosen]
    return with_runs(record, [run.with_settings({RATE: chosen[run.variant]}) for run in due])


def choose_rates(sweep: SweepFolder, launched: Sequence[RunKey]) -> SweepRecord:
    """Stores each launched variant's best rate. If none can be chosen, its final runs fail."""
    labels = list(dict.fromkeys(label for label, _, rate in launched if rate))
    failures: dict[str, str] = {}

    def with_outcome(run: SweepRun) -> SweepRun:
        if run.kind == "final" and run.variant in failures:
            return replace(run, error=failures[run.variant])
        is_resolved = run.variant in labels and run.error.startswith(_NO_RATE)
        return replace(run, error="") if is_resolved else run

    def choose(record: SweepRecord) -> SweepRecord:
        assert record.tuning
        chosen, grid = dict(record.tuning.chosen), record.tuning.learning_rates
        for label in labels:
            trials = [run for run in record.tuning.runs if run.variant == label]
            if reason := _why_no_rate(sweep, record, trials):
                failures[label] = f"{_NO_RATE}: {reason}"
                chosen.pop(label, None)
            else:
                chosen[label] = _best_rate(sweep, record, trials)
        at_edge = tuple(label for label in chosen if chosen[label] in (grid[0], grid[-1]))
        record = replace(record, tuning=replace(record.tuning, chosen=chosen, at_edge=at_edge))
        record = _at_chosen_rates(record, launched)
        # Seeds from a launch at another rate stay on disk, but leave the report.
        runs = [r for r in record.runs if r.learning_rate == chosen.get(r.variant, r.learning_rate)]
        record = with_runs(replace(record, runs=tuple(runs)), [])
        states = read_states(sweep, record.all_runs, everything=True)
        return with_folders(record, launched, states).map_runs(with_outcome)

    record = sweep.update(choose)
    assert record.tuning
    for label in labels:
        if label in failures:
            warn(f"{label}: {failures[label]}.")
            continue
        name = metric_for(record.variants[label], record.metric).name
        note(f"{label}: learning rate {record.tuning.chosen[label]:g} has the best dev {name}.")
        if label in record.tuning.at_edge:
            warn(f"{label}: that is the edge of the grid. A better rate may lie beyond it.")
    return record


def _why_no_rate(sweep: SweepFolder, record: SweepRecord, trials: Sequence[SweepRun]) -> str:
    """Why no rate can be chosen, or "". An unfinished run might have been the best."""
    statuses = {run.learning_rate: sweep.status_of(run, record) for run in trials}
    if unfinished := [rate for rate, x in statuses.items() if x not in ("finished", "diverged")]:
        return f"the run at {unfinished[0]:g} did not finish"
    return "" if "finished" in statuses.values() else "every rate diverged"


def _best_rate(sweep: SweepFolder, record: SweepRecord, trials: Sequence[SweepRun]) -> float:
    """The rate with the best dev score. Short runs often tie at 0, and the lower loss then wins."""
    ranks = {}
    for trial in trials:
        if sweep.status_of(trial, record) == "finished":
            run = Run(sweep.folder_of(trial), record.metric)
            score, dev = run.metric.oriented(run.score("dev")), run.results["dev"]
            loss = dev["perplexity"] if "perplexity" in dev else dev["loss"]
            ranks[trial.learning_rate] = -math.inf if math.isnan(score) else score, -loss
    return max(sorted(ranks), key=ranks.__getitem__)
