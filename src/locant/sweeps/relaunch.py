"""Joins a launch to what its sweep already holds: what is renamed, kept, rescored or refused."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from locant.config.keys import differences, freeze
from locant.config.schema import MAY_CHANGE, SAME_RESULTS, SCORING, Config
from locant.errors import InputError
from locant.runs.folder import carried_over
from locant.runs.sweep import Entry, Manifest, all_entries, is_outside, run_status, weights_of
from locant.sweeps.evaluation import AFTER_TRAINING, scoring_keys, training_identity
from locant.sweeps.experiment import (
    Experiment,
    PlannedRun,
    chosen_metric,
    default_pairs,
    further_scorings,
    learning_rates,
    plan_tuning,
    what_counts,
)
from locant.sweeps.listing import RATE, Listing
from locant.tasks.metrics import metric_for

_FREE = MAY_CHANGE | SCORING
Launched = Mapping[str, PlannedRun]  # a run of each variant


def enter(
    listing: Listing, experiment: Experiment, base: Config, runs: Sequence[PlannedRun]
) -> tuple[list[PlannedRun], list[PlannedRun]]:
    """The tuning runs and the final runs, each in its folder.

    Earlier runs stay listed. Those that this launch leaves out follow, if they have scorings.
    """
    manifest, rates = listing.manifest, learning_rates(experiment)
    had_scores = has_scores(listing)
    launched, moved = {run.variant: run for run in runs}, _moved_keys(listing, base)
    _follow_renames(listing, launched, moved)
    before, earlier = dict(manifest), listing.variants()
    experiment = _with_earlier_choices(listing, experiment, launched)
    scored = {label: run.scored for label, run in launched.items()}
    chosen_metric(experiment, listing.variants() | scored)  # or refuses it
    _require_same_tuning(listing, launched, rates, experiment.metric or "")
    _require_same_experiment(listing, launched, base, bool(rates))
    left_out = _left_out(listing, runs, moved)
    listing.base = base
    for name, changes in further_scorings(experiment).items():
        set_scoring(listing, name, changes)

    trials = []
    if rates:
        tuning = manifest.setdefault("tuning", {"runs": [], "chosen": {}, "at_edge": []})
        tuning["learning_rates"] = rates
        tuning["runs"] = [e for e in tuning["runs"] if e["learning_rate"] in rates]
        trials = listing.place_trials(_trials(listing, runs, rates, experiment.metric or ""))
    else:
        manifest.pop("tuning", None)
    finals = listing.place_finals([*runs, *left_out])
    finals = [run for run in finals if run.scorings or not run.source]
    listing.forget_errors(trials + finals)
    counts = what_counts(experiment, listing.variants())
    manifest |= counts | {"question": counts["question"] or manifest["question"]}
    for clause in _changed_plans(listing, before, earlier) if had_scores else ():
        note_afterwards(manifest, clause)
    return trials, finals


def has_scores(listing: Listing) -> bool:
    return any(run_status(listing.sweep.run(e)) == "finished" for e in listing.manifest["runs"])


def note_afterwards(manifest: Manifest, clause: str) -> None:
    """Records a choice that was made with scores in sight, for the report's methods."""
    manifest["afterwards"] = list(dict.fromkeys([*manifest.get("afterwards", []), clause]))


def set_scoring(listing: Listing, name: str, changes: dict[str, Any] | None) -> None:
    """Adds a further scoring to the sweep, or with no `changes` takes it out."""
    scorings, seen = listing.manifest["scorings"], has_scores(listing)
    if changes is None:
        if scorings.pop(name, None) and seen:
            note_afterwards(listing.manifest, f"the scoring on {name} was dropped")
    elif scorings.get(name, {}).get("changes") != changes:
        scorings[name] = {"changes": changes, "after_the_fact": seen, "runs": []}


def _changed_plans(
    listing: Listing, before: Manifest, earlier: Mapping[str, Config]
) -> Iterator[str]:
    """A clause for each way in which the `earlier` variants are now judged otherwise."""
    now, configs = listing.manifest, listing.variants()
    for label, config in earlier.items():
        for key, (old, new) in differences(config, configs[label]).items():
            if key in AFTER_TRAINING - SAME_RESULTS:
                yield f"{key} was changed from {old!r} to {new!r}"
    if now["metric"] != before["metric"]:
        old, new = (each["metric"] or "each task's own" for each in (before, now))
        yield f"the metric was changed from {old} to {new}"
    if now["baseline"] != before["baseline"]:
        yield f"the baseline was changed from {before['baseline']} to {now['baseline']}"
    elif _among(now, earlier) != _among(before, earlier):
        yield "the declared comparisons were changed"


def _among(manifest: Manifest, labels: Collection[str]) -> set[frozenset[str]]:
    return {frozenset(pair) for pair in manifest["comparisons"] if set(pair) <= set(labels)}


def _trained(listing: Listing) -> list[Entry]:
    """The entries whose weights the sweep has begun to train."""
    manifest = listing.manifest
    entries = all_entries(manifest | {"scorings": {}})
    return [e for e in entries if not is_outside(e) and listing.has_trained(weights_of(e))]


def _moved_keys(listing: Listing, base: Config) -> dict[str, Any]:
    """The base's new values that earlier variants take too: of keys that none of them has set."""
    listed = [e["folder"] for e in listing.manifest["runs"] if not is_outside(e)]
    configs = [listing.configs[folder] for folder in listed if folder in listing.configs]
    return {
        key: new
        for key, (old, new) in differences(listing.base, base).items()
        if key in _FREE and all(config.value(key) == old for config in configs)
    }


def _follow_renames(listing: Listing, launched: Launched, moved: Mapping[str, Any]) -> None:
    """Replaces each label that this launch leaves out by one that means the same."""
    manifest = listing.manifest
    ignored = ["seed", *[RATE] * ("tuning" in manifest)]

    def meaning(run: PlannedRun, moved: Mapping[str, Any]) -> Hashable:
        outside = run.source if is_outside({"folder": run.source}) else ""
        trained, scored = (c if outside else freeze(c, moved) for c in (run.config, run.scored))
        identities = (training_identity(config, *ignored) for config in (trained, scored))
        return outside, *identities, *scoring_keys(scored).values()

    labels = {meaning(run, {}): label for label, run in reversed(list(launched.items()))}
    renamed = {
        run.variant: labels[meant]
        for entry in manifest["runs"]
        if entry["variant"] not in launched and (run := listing.as_listed(entry))
        if (meant := meaning(run, moved)) in labels
    }
    manifest["runs"] = _relabelled(manifest["runs"], renamed)
    manifest["baseline"] = renamed.get(manifest["baseline"], manifest["baseline"])
    pairs = ([renamed.get(label, label) for label in pair] for pair in manifest["comparisons"])
    manifest["comparisons"] = list({frozenset(p): p for p in pairs if p[0] != p[1]}.values())
    if tuning := manifest.get("tuning"):
        tuning["runs"] = _relabelled(tuning["runs"], renamed)
        tuning["chosen"] = {renamed.get(v, v): rate for v, rate in tuning["chosen"].items()}
        tuning["at_edge"] = list(dict.fromkeys(renamed.get(v, v) for v in tuning["at_edge"]))


def _with_earlier_choices(
    listing: Listing, experiment: Experiment, launched: Launched
) -> Experiment:
    """Fills in the metric, baseline and comparisons that were chosen before, and not repeated."""
    manifest, earlier = listing.manifest, listing.variants()
    metric, baseline, pairs = experiment.metric, experiment.baseline, experiment.comparisons
    if metric is None and any(manifest["metric"] != metric_for(c).name for c in earlier.values()):
        metric = manifest["metric"] or None
    old = manifest["baseline"]
    if baseline is None:
        is_kept = old in earlier and (old not in launched or old != next(iter(earlier)))
        baseline = old if is_kept else next(iter(launched))
    tuned = "tuning" in manifest
    if (
        pairs is None
        and baseline == old
        and manifest["comparisons"] != default_pairs(earlier, old, tuned)
    ):
        configs = earlier | {label: run.scored for label, run in launched.items()}
        added = [p for p in default_pairs(configs, old, tuned) if p[0] not in earlier]
        pairs = [(system, against) for system, against in manifest["comparisons"] + added]
    return replace(experiment, metric=metric, baseline=baseline, comparisons=pairs)


def _left_out(
    listing: Listing, runs: Sequence[PlannedRun], moved: Mapping[str, Any]
) -> list[PlannedRun]:
    """The listed runs that the launch does not train, each to be scored as the launch's are."""
    keys = {(run.variant, run.config.seed) for run in runs}
    evaluations = {run.variant: run.evaluation for run in runs}
    rescored, left_out = {key: x for key, x in moved.items() if key in SCORING}, []
    for entry in listing.manifest["runs"]:
        if (entry["variant"], entry["seed"]) not in keys and (run := listing.as_listed(entry)):
            inherited = {
                key: value
                for key, value in rescored.items()
                if not is_outside(entry) or run.scored.value(key) == listing.base.value(key)
            }
            carried = tuple((dict(run.evaluation) | inherited).items())
            left_out.append(run._replace(evaluation=evaluations.get(run.variant, carried)))
    return left_out


def _trials(
    listing: Listing, runs: Sequence[PlannedRun], rates: list[float], metric: str
) -> list[PlannedRun]:
    """The tuning runs. A variant's are scored as its first was, so that rates compare fairly."""
    begun = {e["variant"]: e["folder"] for e in _trained(listing) if "learning_rate" in e}
    trials = []
    for trial in plan_tuning(runs, rates):
        if first := listing.configs.get(begun.get(trial.variant, "")):
            trial = trial._replace(config=freeze(trial.config, scoring_keys(first)))
        try:
            metric_for(trial.config, metric)
        except InputError:
            raise InputError(
                f"the tuning runs of {listing.sweep.path} were not scored by {metric}, so it "
                f"cannot choose their rates. To compare by it: locant report --metric {metric}"
            ) from None
        trials.append(trial)
    return trials


def _require_same_tuning(
    listing: Listing, launched: Launched, rates: list[float], metric: str
) -> None:
    """Refuses to tune variants differently, or to drop a rate once its score is known."""
    manifest, path, trained = listing.manifest, listing.sweep.path, _trained(listing)
    tried = {entry["learning_rate"] for entry in trained if "learning_rate" in entry}
    if dropped := sorted(tried - set(rates)):
        raise InputError(
            f"{path} was tuned with the learning rates {', '.join(map(str, dropped))} too. "
            "The grid can only grow: keep them, or choose another --workdir."
        )
    earlier = manifest.get("tuning", {}).get("learning_rates", [])
    left_out = [entry["variant"] for entry in trained if entry["variant"] not in launched]
    rescored = (
        metric_for(config, metric).name != metric_for(config, manifest["metric"]).name
        for label, config in listing.variants().items()
        if label in left_out
    )
    if left_out and (rates != earlier or (rates and any(rescored))):
        raise InputError(
            f"{path} also holds {left_out[0]!r}, which would then be tuned differently from "
            "the rest. Include it, or choose another --workdir."
        )


def _require_same_experiment(
    listing: Listing, launched: Launched, base: Config, tuned: bool
) -> None:
    """Refuses another base, or other weights for a label: old and new runs share a table."""
    sweep, trained = listing.sweep, _trained(listing)
    if trained:
        require_same_recipe(sweep.path, listing.base, base, _FREE)
    for entry in listing.manifest["runs"]:
        was = weights_of(entry) if is_outside(entry) else ""
        if (run := launched.get(entry["variant"])) and run.source != was:
            raise InputError(
                f"in {sweep.path}, {run.variant!r} stands for {was or 'runs that train there'}. "
                "Choose another label."
            )
    for entry in trained:
        if run := launched.get(entry["variant"]):
            folder = sweep.trained(entry)
            kept: dict[str, Any] = {"seed": entry["seed"]}
            kept |= {RATE: folder.config().train.learning_rate} if tuned else {}
            require_same_recipe(folder.path, folder.config(), freeze(run.config, kept), _FREE)


def _relabelled(entries: list[Entry], renamed: dict[str, str]) -> list[Entry]:
    unique: dict[tuple[Any, ...], Entry] = {}
    for entry in entries:
        label = renamed.get(entry["variant"], entry["variant"])
        key = label, entry["seed"], entry.get("learning_rate")
        unique.setdefault(key, entry | {"variant": label})
    return list(unique.values())


def require_same_recipe(folder: Path, stored: Config, config: Config, free: set[str]) -> None:
    changed = differences(stored, carried_over(config, stored))
    if causes := [
        f"{k} was {a!r} and is now {b!r}" for k, (a, b) in changed.items() if k not in free
    ]:
        raise InputError(f"{folder} holds another experiment: {'; '.join(causes)}.")
