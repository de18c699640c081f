"""Merges a launch into the study that a folder holds.

Earlier runs stay listed, and so do earlier choices, unless the launch names others.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from locant.config.keys import differences, freeze
from locant.config.schema import KEYS, MAY_CHANGE, SAME_RESULTS, SCORING, Config
from locant.config.values import checked
from locant.errors import InputError, unknown
from locant.report.systems import against_baseline_system, by_subtask, groups
from locant.runs.folder import carried_over
from locant.runs.identity import PATHS, ScoringIdentity
from locant.runs.record import FORMAT
from locant.runs.sweep import (
    FurtherScoring,
    Pair,
    Published,
    RunKey,
    SweepRecord,
    SweepRun,
    pairs_against,
)
from locant.sweeps.experiment import (
    AFTER_TRAINING,
    RATE,
    TUNING_SEED,
    Experiment,
    as_list,
    base_of,
    further_scorings,
    learning_rates,
    plan,
    scoring_keys,
    split_keys,
)
from locant.sweeps.work import States, has_scores
from locant.tasks.registry import describe, metric_for, metrics_for


@dataclass(frozen=True)
class Wanted:
    """What one launch asks for."""

    experiment: Experiment  # for the metric, the comparisons and the other choices
    base: Config
    runs: Sequence[SweepRun]  # the final runs
    overrides: Mapping[str, Any] = field(default_factory=dict)

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(run.variant for run in self.runs))

    @property
    def keys(self) -> list[RunKey]:
        """The tuning runs and then the final ones, in the order in which they train."""
        trained = dict.fromkeys(run.variant for run in self.runs if run.kind == "final")
        rates = learning_rates(self.experiment)
        tuning: list[RunKey] = [(label, TUNING_SEED, rate) for rate in rates for label in trained]
        return tuning + [run.key for run in self.runs]


def wanted_by(experiment: Experiment, stored: SweepRecord, overrides: Mapping[str, Any]) -> Wanted:
    base = base_of(experiment, stored.base if stored.runs else None)
    changes = split_keys(overrides)[0]
    if stored.runs:
        # A key that is left open keeps the sweep's value. If that is its default, it goes on
        # following each variant's other keys, which no default did before format 3.
        given = freeze(base, changes)
        kept = carried_over(given, stored.base)
        keys = {*differences(given, kept), *(given.unset if stored.first_format < FORMAT else ())}
        base = freeze(base, {key: kept.value(key) for key in keys})
    runs = plan(replace(experiment, base=base), overrides)
    return Wanted(experiment, replace(freeze(base, changes), seed=0), runs, overrides)


def merged(
    stored: SweepRecord,
    wanted: Wanted,
    states: States,
    inputs: Mapping[Hashable, ScoringIdentity],
) -> SweepRecord:
    """The record with the wanted runs and choices in it. `inputs` are by `SweepRun.group`."""
    experiment, had_scores = wanted.experiment, has_scores(stored, states)
    followed = _followed_keys(stored, wanted.base)
    launched = {run.variant: run for run in wanted.runs}
    stored = _renamed(with_inputs(stored, states, {}), launched, followed)
    earlier = [
        _brought_up_to_date(run, launched.get(run.variant), followed, stored.base)
        for run in stored.runs
        if _stays_listed(run, launched.get(run.variant), states)
    ]
    record = replace(stored, base=wanted.base, runs=tuple(earlier))
    for name, changes in further_scorings(experiment).items():
        record = with_scoring(record, name, changes, had_scores)
    record = with_inputs(with_runs(record, wanted.runs), states, inputs, stored)
    record = _with_published(_with_choices(record, stored, wanted), wanted)
    return noted(record, _changed_choices(stored, record)) if had_scores else record


def with_runs(record: SweepRecord, runs: Iterable[SweepRun]) -> SweepRecord:
    """Lists these final runs in place of earlier ones, and gives each its further scorings."""
    known = {run.group: run.inputs for run in record.further_runs}
    finals = upserted(record.runs, runs)
    scorings = {}
    for name, scoring in record.scorings.items():
        earlier = {run.key: run for run in scoring.runs}
        # Only the main test set is also scored with its examples concatenated.
        changes = {"data.concatenate": 0} if "data.test" in scoring.changes else {}
        further = []
        for run in (run for run in finals if run.has_config):
            before = earlier.get(run.key, replace(run, folder="", error=""))
            config = freeze(run.config, changes, scoring.changes)
            run = replace(run, config=config, folder=before.folder, error=before.error)
            further.append(replace(run, inputs=known.get(run.group)))
        scorings[name] = replace(scoring, runs=tuple(further))
    return replace(record, runs=finals, scorings=scorings)


def upserted(listed: Iterable[SweepRun], runs: Iterable[SweepRun]) -> tuple[SweepRun, ...]:
    """The listed runs and the new ones. One that replaces another starts out in its folders."""
    by_key: dict[RunKey, SweepRun] = {}
    for run in listed:
        by_key.setdefault(run.key, run)
    for run in runs:
        if old := by_key.get(run.key):
            run = replace(run, folder=old.folder, weights=old.weights, error=old.error)
        by_key[run.key] = run
    return tuple(by_key.values())


def with_inputs(
    record: SweepRecord,
    states: States,
    inputs: Mapping[Hashable, ScoringIdentity],
    stored: SweepRecord | None = None,
) -> SweepRecord:
    """Gives each run its group's `inputs`, or else those that the stored record knows."""
    known: dict[Hashable, ScoringIdentity] = {}
    for run in (stored or record).all_runs:
        scored, trained = states[run.folder].identity, states[run.weights].identity
        # Formats 1 and 2 stored the inputs only in the run folders.
        recorded = replace(scored, run=trained.run) if scored and trained else None
        if found := run.inputs or (recorded if run.kind != "external" else None):
            known.setdefault(run.group, found)
    known |= inputs
    return record.map_runs(lambda run: replace(run, inputs=known.get(run.group)))


def with_scoring(
    record: SweepRecord, name: str, changes: Mapping[str, Any] | None, had_scores: bool
) -> SweepRecord:
    """Adds a further scoring to the study, or with no `changes` takes it out."""
    scorings = dict(record.scorings)
    if changes is None:
        if scorings.pop(name, None) and had_scores:
            record = noted(record, [f"the scoring on {name} was dropped"])
    elif name not in scorings or scorings[name].changes != changes:
        scorings[name] = FurtherScoring(changes, after_the_fact=had_scores)
    return replace(record, scorings=scorings)


def noted(record: SweepRecord, clauses: Iterable[str]) -> SweepRecord:
    """Records choices that were made once scores were known, which the report must disclose."""
    return replace(record, afterwards=tuple(dict.fromkeys([*record.afterwards, *clauses])))


def _followed_keys(stored: SweepRecord, base: Config) -> dict[str, Any]:
    """The base's new values that earlier variants take too, because none of them set the key."""
    configs = [run.config for run in stored.runs if run.kind == "final" and run.has_config]
    return {
        key: new
        for key, (old, new) in differences(stored.base, base).items()
        if key in MAY_CHANGE | SCORING | PATHS and all(each.value(key) == old for each in configs)
    }


def _renamed(
    stored: SweepRecord, launched: Mapping[str, SweepRun], followed: Mapping[str, Any]
) -> SweepRecord:
    """Replaces each label that the launch leaves out by one of its own that has the same config."""
    keys = [key for key in KEYS if key != "seed" and not (key == RATE and stored.tuning)]

    def meaning(run: SweepRun, changes: Mapping[str, Any]) -> Hashable:
        if run.kind == "external":
            return run.weights, run.config
        trained = [changes.get(k, run.training.value(k)) for k in keys if k not in SCORING]
        return *trained, *(changes.get(key, run.config.value(key)) for key in keys)

    labels = {meaning(run, {}): label for label, run in reversed(list(launched.items()))}
    new = {run.variant: run.variant for run in stored.all_runs}
    for run in stored.runs:
        if run.variant not in launched and run.has_config:
            new[run.variant] = labels.get(meaning(run, followed), new[run.variant])
    record = stored.map_runs(lambda run: replace(run, variant=new[run.variant]))
    pairs = ((new.get(a, a), new.get(b, b)) for a, b in record.comparisons)
    if tuning := record.tuning:
        chosen = {new.get(label, label): rate for label, rate in tuning.chosen.items()}
        at_edge = tuple(dict.fromkeys(new.get(label, label) for label in tuning.at_edge))
        tuning = replace(tuning, chosen=chosen, at_edge=at_edge)
    return replace(
        record,
        baseline=new.get(record.baseline, record.baseline),
        comparisons=tuple({frozenset(p): p for p in pairs if p[0] != p[1]}.values()),
        tuning=tuning,
    )


def _stays_listed(run: SweepRun, launched: SweepRun | None, states: States) -> bool:
    """Refuses to give a label to other weights, unless its external model has moved away."""
    if not launched or "external" not in (run.kind, launched.kind):
        return True
    if run.kind == launched.kind and run.weights == launched.weights:
        return run.key == launched.key
    if run.kind == launched.kind and not states[run.weights].config:
        return False
    meaning = run.weights if run.kind == "external" else "runs that train in the sweep"
    raise InputError(f"{run.variant!r} already stands for {meaning}. Choose another label.")


def _brought_up_to_date(
    run: SweepRun, launched: SweepRun | None, followed: Mapping[str, Any], base: Config
) -> SweepRun:
    """An earlier run keeps its training, but is scored as the launch's runs are."""
    if not run.has_config:
        return run
    paths = {key: followed[key] for key in followed.keys() & (PATHS - SCORING)}
    if paths and run.kind == "final":
        run = run.with_settings(paths)
    if launched:
        changed = differences(launched.training, launched.config)
        keys = scoring_keys(launched.config) | {key: new for key, (_, new) in changed.items()}
        config = freeze(run.training, keys)
    else:
        taken = [k for k in followed.keys() & SCORING if run.config.value(k) == base.value(k)]
        config = freeze(run.config, {key: followed[key] for key in taken})
    return replace(run, config=config)


def _with_choices(record: SweepRecord, stored: SweepRecord, wanted: Wanted) -> SweepRecord:
    """Sets the question, metric, baseline and comparisons."""
    experiment, configs, earlier = wanted.experiment, record.variants, stored.variants
    launched = wanted.labels
    metric, baseline = experiment.metric, experiment.baseline
    if metric is None and any(stored.metric != metric_for(each).name for each in earlier.values()):
        metric = stored.metric
    metric = _common_metric(checked("metric", metric or "", str), configs)
    if baseline is None:
        # A baseline that was merely the first variant gives way to the launch's first.
        was_default = stored.baseline in launched and stored.baseline == next(iter(earlier), "")
        baseline = (
            stored.baseline if stored.baseline in earlier and not was_default else launched[0]
        )
    pairs = _default_pairs(configs, baseline, bool(learning_rates(experiment)))
    were_declared = stored.comparisons != _default_pairs(earlier, baseline, bool(stored.tuning))
    if experiment.comparisons is not None:
        given = as_list("comparisons", experiment.comparisons)
        pairs = tuple(tuple(as_list("a comparison", pair)) for pair in given)
    elif baseline == stored.baseline and were_declared:
        pairs = (*stored.comparisons, *(pair for pair in pairs if pair[0] not in earlier))
    _check_comparisons(baseline, pairs, configs)
    question = checked("question", experiment.question, str) or stored.question
    return replace(record, question=question, metric=metric, baseline=baseline, comparisons=pairs)


def _common_metric(asked: str, configs: Mapping[str, Config]) -> str:
    """The sweep's metric, or "" if the variants' main metrics differ and each keeps its own."""
    if len(tasks := groups({label: config.task for label, config in configs.items()})) > 1:
        one, other = (f"{first!r} is {configs[first].task}" for first, *_ in tasks[:2])
        raise InputError(f"a sweep has one task, but {one} and {other}. Give each its own sweep.")
    names = {metric_for(config, asked).name for config in configs.values()}
    return names.pop() if len(names) == 1 else ""


def _default_pairs(configs: Mapping[str, Config], baseline: str, tuned: bool) -> tuple[Pair, ...]:
    """Each variant against the baseline, or in a suite against its subtask's."""
    if len(by_subtask(configs)) > 1 and baseline in configs:
        return tuple(against_baseline_system(configs, baseline, tuned))
    return pairs_against(configs, baseline)


def _check_comparisons(baseline: str, pairs: Sequence[Any], configs: Mapping[str, Config]) -> None:
    for pair in pairs:
        if len(pair) != 2 or pair[0] == pair[1]:
            raise InputError(f"a comparison is two variants, (system, against), not {pair!r}.")
        if pairs.count(pair) + pairs.count(pair[::-1]) > 1:
            raise InputError(f"{pair[0]!r} and {pair[1]!r} are compared twice.")
    labels = list(configs)
    for label in [baseline, *(label for pair in pairs for label in pair)]:
        if label not in labels:
            raise unknown("variant", str(label), labels)
    for system, against in pairs:
        task = describe(configs[system])
        if task.suite and task.subtask(configs[system]) != task.subtask(configs[against]):
            raise InputError(
                f"{system!r} and {against!r} differ in {task.suite.key}, and cannot be compared."
            )


def _with_published(record: SweepRecord, wanted: Wanted) -> SweepRecord:
    """Sets a paper's figures, and the keys in which the launch departs from the paper's recipe."""
    experiment, configs = wanted.experiment, record.variants
    record = replace(record, scaled_down=record.scaled_down or experiment.scaled_down)
    overridden = wanted.overrides.keys() - {*SAME_RESULTS, "seed"}
    if not experiment.published:
        if earlier := record.published:
            earlier = replace(earlier, overridden=tuple(sorted({*earlier.overridden, *overridden})))
        return replace(record, published=earlier)
    if not (source := checked("published_in", experiment.published_in, str)):
        raise InputError("published figures need published_in, which says where they stand.")
    figures = {}
    for label, given in experiment.published.items():
        if label not in configs:
            raise unknown("variant", str(label), list(configs))
        if not hasattr(given, "items"):
            raise InputError(f"published[{label!r}] must be a dict, such as {{'bleu': 27.3}}.")
        names = [*(metric.name for metric in metrics_for(configs[label])), "parameters"]
        if describe(configs[label]).has("sentence_pairs"):
            names.append("perplexity")
        if strange := given.keys() - set(names):
            raise unknown("published figure", str(strange.pop()), names)
        figures[label] = {k: checked(f"the published {k}", given[k], float) for k in given}
    return replace(record, published=Published(source, figures, tuple(sorted(overridden))))


def _changed_choices(before: SweepRecord, after: SweepRecord) -> Iterator[str]:
    """A clause for each way in which the earlier variants are now judged otherwise."""
    earlier, now = ({run.variant: run for run in each.runs} for each in (before, after))
    for label, run in earlier.items():
        old_inputs, new_inputs = run.inputs, now[label].inputs
        same_text = old_inputs and new_inputs and old_inputs.data == new_inputs.data
        for key, (old, new) in differences(run.config, now[label].config).items():
            if key in AFTER_TRAINING - SAME_RESULTS and not (key in PATHS and same_text):
                yield f"{key} was changed from {old!r} to {new!r}"
    if after.metric != before.metric:
        old, new = (each.metric or "each task's own" for each in (before, after))
        yield f"the metric was changed from {old} to {new}"
    old, new = (
        {frozenset(pair) for pair in each.comparisons if earlier.keys() >= set(pair)}
        for each in (before, after)
    )
    if after.baseline != before.baseline:
        yield f"the baseline was changed from {before.baseline} to {after.baseline}"
    elif old != new:
        yield "the declared comparisons were changed"
