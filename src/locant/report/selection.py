"""What a report is about: the runs of one or more sweeps, after the user's choices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from locant.config.keys import differences
from locant.config.schema import SAME_RESULTS, Config
from locant.errors import InputError, unknown
from locant.nouns import count_of
from locant.report.run import Outcome, outcomes
from locant.report.systems import against_baseline_system, by_subtask
from locant.report.wording import listed
from locant.runs.identity import can_average
from locant.runs.sweep import Manifest, SweepFolder, against_baseline
from locant.tasks.metrics import metric_for

Labels = Mapping[str, str]  # the new label of each variant that stays


@dataclass(frozen=True)
class Choices:
    """What the user asks of a report. A variant goes by its label, old or new."""

    drop: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    latex: Mapping[str, str] = field(default_factory=dict)
    metric: str | None = None
    baseline: str | None = None
    margin: float | None = None
    bands: Sequence[int] = ()  # the longest source of each, in words
    all_lengths: bool = False  # test the whole set, even in a length study


class Selection(NamedTuple):
    folder: SweepFolder  # the first
    manifest: Manifest  # as if it were one sweep's. Its runs are in `outcomes`
    outcomes: list[Outcome]
    scorings: dict[str, list[Outcome]]  # the same runs on further test sets
    choices: Choices = Choices()
    afterwards: tuple[str, ...] = ()  # a clause for each choice that was not planned
    withdrawn: int = 0  # declared comparisons that left with a dropped variant

    @property
    def configs(self) -> dict[str, Config]:
        return {label: each.config for label, each in self.examples.items()}

    @property
    def examples(self) -> dict[str, Outcome]:
        """One run of each variant, with a score if it has one."""
        chosen: dict[str, Outcome] = {}
        for each in self.outcomes:
            if each.label not in chosen or (each.run and not chosen[each.label].run):
                chosen[each.label] = each
        return chosen

    def changed(self, clause: str, **keys: Any) -> "Selection":
        return self._replace(manifest=self.manifest | keys, afterwards=(*self.afterwards, clause))


def select(paths: Sequence[str | Path], choices: Choices | None = None) -> Selection:
    choices = choices or Choices()
    sweeps = {(sweep := SweepFolder.open(path)).path.resolve(): sweep for path in paths}
    first, *others = sweeps.values()
    selection = _read(first, choices.metric)
    for other in others:
        selection = _merged(selection, other, choices.metric)
    labels = list(selection.configs)
    names = _new_names(labels, choices.rename)
    known = {new: new for new in names.values()} | dict(names)

    def named(label: str) -> str:
        if label not in known:
            raise unknown("variant", label, known)
        return known[label]

    latex = {named(label): form for label, form in choices.latex.items()}
    selection = _relabelled(selection, names)._replace(choices=replace(choices, latex=latex))
    if choices.drop:
        selection = _without(selection, list(dict.fromkeys(map(named, choices.drop))))
    if choices.baseline is not None:
        selection = _against(selection, named(choices.baseline))
    elif labels and selection.manifest["baseline"] not in selection.configs:
        selection = _against(selection, next(iter(selection.configs)))
    if choices.margin not in (None, selection.manifest["margin"]):
        selection = selection.changed(
            f"the margin was set to {choices.margin:g}", margin=choices.margin
        )
    if choices.bands:
        selection = selection.changed("the bands of length were chosen")
    return selection


def _read(sweep: SweepFolder, metric: str | None) -> Selection:
    planned = sweep.manifest()
    margin = planned.get("until_decided", {}).get("margin")
    manifest: Manifest = planned | {"metric": metric or planned["metric"], "margin": margin}
    scorings = {
        name: outcomes(sweep, manifest | {"runs": scoring["runs"]})
        for name, scoring in manifest.get("scorings", {}).items()
    }
    selection = Selection(sweep, manifest, outcomes(sweep, manifest), scorings)
    selection = selection._replace(afterwards=tuple(manifest.get("afterwards", ())))
    if late := [
        n for n, each in manifest.get("scorings", {}).items() if each.get("after_the_fact")
    ]:
        selection = selection.changed(f"the scoring on {listed(late)} was added")
    configs = selection.configs.values()
    old, new = (
        dict.fromkeys(metric_for(config, each["metric"]).title for config in configs)
        for each in (planned, manifest)
    )
    if old == new:
        return selection
    # The margin was in the planned metric's units.
    return selection.changed(f"{listed(new)} was chosen in place of {listed(old)}", margin=None)


def _merged(ours: Selection, sweep: SweepFolder, metric: str | None) -> Selection:
    """Adds a sweep. A label that both have is one variant if its runs are alike, and else two."""
    mine, name = ours.configs, sweep.path.resolve().name
    if len(tasks := {c.task for c in [*mine.values(), *_read(sweep, None).configs.values()]}) > 1:
        raise InputError(f"a report has one task, but with {sweep.path} it has {listed(tasks)}.")
    theirs = _read(sweep, metric or ours.manifest["metric"])

    def label_of(label: str, example: Outcome) -> str:
        taken = label in mine and not _is_same_variant(ours.examples[label], example)
        return label_of(f"{label} ({name})", example) if taken else label

    theirs = _relabelled(theirs, {old: label_of(old, x) for old, x in theirs.examples.items()})
    a, b = ours.manifest, theirs.manifest
    merged = ours._replace(
        manifest=b | a | {"scaled_down": a["scaled_down"] or b["scaled_down"]} | _tuning(a, theirs),
        outcomes=_each_seed_once(ours.outcomes + theirs.outcomes),
        scorings={
            key: _each_seed_once(ours.scorings.get(key, []) + theirs.scorings.get(key, []))
            for key in ours.scorings | theirs.scorings
        },
        afterwards=tuple(dict.fromkeys(ours.afterwards + theirs.afterwards)),
    )
    added = [pair for pair in _pairs_against(merged, a["baseline"]) if pair[0] not in mine]
    pairs: dict[frozenset[str], list[str]] = {}
    for pair in a["comparisons"] + added + b["comparisons"]:
        pairs.setdefault(frozenset(pair), pair)
    clause = f"the sweep {name} was merged in"
    if repeats := len(ours.outcomes) + len(theirs.outcomes) - len(merged.outcomes):
        clause += f", less {count_of(repeats, 'runs')} that repeated a variant's seed"
    return merged.changed(clause, comparisons=list(pairs.values()))


def _is_same_variant(one: Outcome, other: Outcome) -> bool:
    """One config can name a scheme that has since been edited, or a file with other text."""
    if differences(one.config, other.config).keys() - {"seed", *SAME_RESULTS}:
        return False
    if not (one.run and other.run):
        return True
    return can_average(one.run.folder.identity(), other.run.folder.identity())


def _each_seed_once(found: list[Outcome]) -> list[Outcome]:
    kept: dict[tuple[str, int], Outcome] = {}
    for each in found:
        key = each.label, each.entry["seed"]
        if key not in kept or (each.run and not kept[key].run):
            kept[key] = each
    return list(kept.values())


def _tuning(ours: Manifest, theirs: Selection) -> dict[str, Any]:
    if not (other := theirs.manifest.get("tuning")):
        return {}
    own = ours.get("tuning", {"learning_rates": [], "runs": [], "chosen": {}})
    elsewhere = theirs.folder.path.resolve()
    tuning = {
        "learning_rates": sorted({*own["learning_rates"], *other["learning_rates"]}),
        "runs": own["runs"] + [e | {"folder": str(elsewhere / e["folder"])} for e in other["runs"]],
        "chosen": other["chosen"] | own["chosen"],
        "at_edge": list(dict.fromkeys(own.get("at_edge", []) + other.get("at_edge", []))),
    }
    return {"tuning": tuning}


def _new_names(labels: list[str], rename: Mapping[str, str]) -> Labels:
    for old, new in rename.items():
        if old not in labels:
            raise unknown("variant", old, labels)
        if not new.strip():
            raise InputError(f"the new name of {old!r} is empty.")
    names = {label: rename.get(label, label) for label in labels}
    for new in rename.values():
        if list(names.values()).count(new) > 1:
            raise InputError(f"two variants would be named {new!r}. Give each its own name.")
    return names


def _without(selection: Selection, dropped: list[str]) -> Selection:
    if not (kept := {label: label for label in selection.configs if label not in dropped}):
        raise InputError("every variant is dropped, so there is nothing to report.")
    rest = _relabelled(selection, kept)
    withdrawn = len(selection.manifest["comparisons"]) - len(rest.manifest["comparisons"])
    verb = "was" if len(dropped) == 1 else "were"
    return rest._replace(withdrawn=withdrawn).changed(f"{listed(dropped)} {verb} dropped")


def _against(selection: Selection, baseline: str) -> Selection:
    if baseline not in selection.configs:
        raise InputError(f"{baseline!r} cannot be both dropped and the baseline.")
    if baseline == selection.manifest["baseline"]:
        return selection
    pairs = _pairs_against(selection, baseline)
    declared = len(selection.manifest["comparisons"]) + selection.withdrawn
    return selection._replace(withdrawn=max(0, declared - len(pairs))).changed(
        f"{baseline} was chosen as the baseline", baseline=baseline, comparisons=pairs
    )


def _pairs_against(selection: Selection, baseline: str) -> list[list[str]]:
    if len(by_subtask(configs := selection.configs)) == 1:
        return against_baseline(list(configs), baseline)
    tuned = "tuning" in selection.manifest
    return [list(pair) for pair in against_baseline_system(configs, baseline, tuned)]


def _relabelled(selection: Selection, names: Labels) -> Selection:
    """Renames the variants wherever they are named, and drops those that `names` lacks."""

    def keyed(values: Mapping[str, Any]) -> dict[str, Any]:
        return {names[label]: value for label, value in values.items() if label in names}

    def runs(found: list[Outcome]) -> list[Outcome]:
        return [each._replace(label=names[each.label]) for each in found if each.label in names]

    old = selection.manifest
    gone = set(selection.configs) - names.keys()
    manifest = old | {
        "baseline": names.get(old["baseline"], old["baseline"]),
        "comparisons": [
            [names.get(label, label) for label in pair]
            for pair in old["comparisons"]
            if not gone & set(pair)
        ],
    }
    if tuning := old.get("tuning"):
        tried = [entry for entry in tuning["runs"] if entry["variant"] not in gone]
        manifest["tuning"] = tuning | {
            "runs": [e | {"variant": names.get(e["variant"], e["variant"])} for e in tried],
            "chosen": keyed(tuning["chosen"]),
            "at_edge": list(keyed(dict.fromkeys(tuning.get("at_edge", [])))),
        }
    if published := old.get("published"):
        manifest["published"] = published | {"figures": keyed(published["figures"])}
    scorings = {name: runs(found) for name, found in selection.scorings.items()}
    return selection._replace(
        manifest=manifest, outcomes=runs(selection.outcomes), scorings=scorings
    )
