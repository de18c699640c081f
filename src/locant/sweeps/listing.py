"""Enters an experiment's runs in a sweep's manifest, so that each config has one folder."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import chain, count
from typing import Any

from locant.config.keys import differences, freeze
from locant.config.schema import Config
from locant.errors import InputError
from locant.runs.folder import require_same_recipe
from locant.runs.migrations import as_first_meant, keeps_older_ramp
from locant.runs.sweep import Entry, Manifest, SweepFolder, all_entries
from locant.sweeps.experiment import (
    WITHOUT_TEST,
    Experiment,
    PlannedRun,
    chosen_metric,
    learning_rates,
    plan_tuning,
    what_counts,
)
from locant.tasks.metrics import metric_for

RATE = "train.learning_rate"


class Listing:
    """A sweep's list of runs. It changes `manifest` in place, and writes no file."""

    def __init__(self, sweep: SweepFolder, manifest: Manifest) -> None:
        self.sweep, self.manifest = sweep, manifest
        base = freeze(manifest["base"])
        self.configs = {f: freeze(base, changes) for f, changes in manifest["planned"].items()}
        for entry in manifest["runs"]:
            if entry["folder"] not in self.configs and sweep.run(entry).has_trained():
                self.configs[entry["folder"]] = sweep.run(entry).config()

    def enter(
        self, experiment: Experiment, base: Config, runs: Sequence[PlannedRun]
    ) -> tuple[list[PlannedRun], list[PlannedRun]]:
        """The tuning runs and the final runs, each in its folder. Earlier runs stay listed."""
        manifest, rates = self.manifest, learning_rates(experiment)
        if self._keeps_older_ramp():
            base = as_first_meant(base, self.sweep.path)
            runs = [r._replace(config=as_first_meant(r.config, self.sweep.path)) for r in runs]
        launched = {run.variant: run.config for run in runs}
        self._follow_renames(launched)
        chosen_metric(experiment, self.variants() | launched)  # or refuses it
        self._require_same_tuning(launched, rates, experiment.metric or "")
        self._require_same_experiment(launched, base, bool(rates))
        manifest["base"] = asdict(base)

        trials = []
        if rates:
            tuning = manifest.setdefault("tuning", {"runs": [], "chosen": {}, "at_edge": []})
            tuning["learning_rates"] = rates
            tuning["runs"] = [e for e in tuning["runs"] if e["learning_rate"] in rates]
            trials = self._place(plan_tuning(runs, rates), tuning["runs"], by_rate=True)
        else:
            manifest.pop("tuning", None)
        finals = self.place_finals(runs)
        to_try_again = {run.folder for run in trials + finals}
        for entry in all_entries(self.manifest):
            if entry["folder"] in to_try_again:
                entry.pop("error", None)

        # A launch that only adds variants keeps the folder's baseline and question.
        configs, earlier = self.variants(), manifest["baseline"]
        baseline = earlier if earlier in configs and earlier not in launched else runs[0].variant
        counts = what_counts(experiment, configs, baseline)
        manifest |= counts | {"question": counts["question"] or manifest["question"]}
        return trials, finals

    def variants(self) -> dict[str, Config]:
        """A config of each label. An older locant kept none for a run that had not begun."""
        base, entries = freeze(self.manifest["base"]), self.manifest["runs"]
        return {entry["variant"]: self.configs.get(entry["folder"], base) for entry in entries}

    def place_finals(self, runs: Sequence[PlannedRun]) -> list[PlannedRun]:
        """Gives the final runs their folders, and the learning rates that tuning has chosen."""
        chosen = self.manifest.get("tuning", {}).get("chosen", {})
        tuned = [
            run._replace(config=freeze(run.config, {RATE: chosen[run.variant]}))
            if run.variant in chosen
            else run
            for run in runs
        ]
        return self._place(tuned, self.manifest["runs"], by_rate=False)

    def _place(
        self, runs: Sequence[PlannedRun], entries: list[Entry], by_rate: bool
    ) -> list[PlannedRun]:
        launched = {run.variant for run in runs}
        # Listed folders come last, so they win where an older locant trained one config twice.
        known = [*self.configs, *(e["folder"] for e in entries if e["folder"] in self.configs)]
        folders = {self.configs[folder]: folder for folder in known}
        taken = {folders[run.config] for run in runs if run.config in folders}
        taken |= {entry["folder"] for entry in entries if entry["variant"] not in launched}
        placed = []
        for run in runs:
            key: Entry = {"variant": run.variant, "seed": run.config.seed}
            key |= {"learning_rate": run.config.train.learning_rate} if by_rate else {}
            entry = next((e for e in entries if key.items() <= e.items()), None)
            if entry and self.configs.get(entry["folder"]) == run.config:
                folder = entry["folder"]
            elif run.config in folders:
                folder = folders[run.config]
            elif entry and entry["folder"] not in taken and self._can_go_on(entry, run.config):
                folder = entry["folder"]
            else:
                folder = self._unused(run.folder)
            if entry is None:
                entries.append(key | {"folder": folder})
            elif entry["folder"] != folder:
                entries[entries.index(entry)] = key | {"folder": folder}
            folders[run.config], self.configs[folder] = folder, run.config
            taken.add(folder)
            placed.append(run._replace(folder=folder))
        base = freeze(self.manifest["base"])
        self.manifest["planned"] = {
            folder: {key: new for key, (_, new) in differences(base, config).items()}
            for folder, config in self.configs.items()
        }
        return placed

    def _can_go_on(self, entry: Entry, config: Config) -> bool:
        """Whether the folder fits the config, of which only the learning rate can differ by now."""
        run = self.sweep.run(entry)
        return not run.has_trained() or (
            run.config().train.learning_rate == config.train.learning_rate
        )

    def _unused(self, folder: str) -> str:
        used = self.configs.keys() | {entry["folder"] for entry in all_entries(self.manifest)}
        names = chain([folder], (f"{folder}.{number}" for number in count(2)))
        return next(name for name in names if name not in used)

    def _trained(self) -> list[Entry]:
        return [
            entry for entry in all_entries(self.manifest) if self.sweep.run(entry).has_trained()
        ]

    def _keeps_older_ramp(self) -> bool:
        base, runs = freeze(self.manifest["base"]), map(self.sweep.run, self._trained())
        return any(keeps_older_ramp(run, config) for run in runs for config in (base, run.config()))

    def _follow_renames(self, launched: dict[str, Config]) -> None:
        """Replaces each label that this launch leaves out by one that means the same config."""
        manifest = self.manifest
        ignored = {"seed": 0} | ({RATE: 1} if "tuning" in manifest else {})
        labels = {freeze(config, ignored): label for label, config in reversed(launched.items())}
        renamed = {
            entry["variant"]: labels[meaning]
            for entry in manifest["runs"]
            if entry["variant"] not in launched
            and entry["folder"] in self.configs
            and (meaning := freeze(self.configs[entry["folder"]], ignored)) in labels
        }
        manifest["runs"] = _relabelled(manifest["runs"], renamed)
        manifest["baseline"] = renamed.get(manifest["baseline"], manifest["baseline"])
        if tuning := manifest.get("tuning"):
            tuning["runs"] = _relabelled(tuning["runs"], renamed)
            tuning["chosen"] = {renamed.get(v, v): rate for v, rate in tuning["chosen"].items()}
            tuning["at_edge"] = list(dict.fromkeys(renamed.get(v, v) for v in tuning["at_edge"]))

    def _require_same_tuning(
        self, launched: dict[str, Config], rates: list[float], metric: str
    ) -> None:
        """Refuses to tune variants differently, or to drop a rate once its score is known."""
        manifest, path, trained = self.manifest, self.sweep.path, self._trained()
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
            for label, config in self.variants().items()
            if label in left_out
        )
        if left_out and (rates != earlier or (rates and any(rescored))):
            raise InputError(
                f"{path} also holds {left_out[0]!r}, which would then be tuned differently from "
                "the rest. Include it, or choose another --workdir."
            )

    def _require_same_experiment(
        self, launched: dict[str, Config], base: Config, tuned: bool
    ) -> None:
        """Refuses another base, or another meaning of a label: old and new runs share a table."""
        if trained := self._trained():
            require_same_recipe(self.sweep.path, freeze(self.manifest["base"]), base)
        for entry in trained:
            if entry["variant"] in launched:
                run = self.sweep.run(entry)
                kept: dict[str, Any] = {"seed": entry["seed"]}
                kept |= {RATE: run.config().train.learning_rate} if tuned else {}
                kept |= WITHOUT_TEST if "learning_rate" in entry else {}
                run.check_config(freeze(launched[entry["variant"]], kept))


def _relabelled(entries: list[Entry], renamed: dict[str, str]) -> list[Entry]:
    unique: dict[tuple[Any, ...], Entry] = {}
    for entry in entries:
        label = renamed.get(entry["variant"], entry["variant"])
        key = label, entry["seed"], entry.get("learning_rate")
        unique.setdefault(key, entry | {"variant": label})
    return list(unique.values())
