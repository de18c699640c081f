"""Enters runs in a sweep's manifest, so that each training and each scoring has one folder."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict
from itertools import chain, count
from pathlib import Path
from typing import Any

from locant.config.keys import differences, freeze
from locant.config.schema import KEYS, SCORING, Config
from locant.report.systems import label_for
from locant.runs.damage import is_readable
from locant.runs.folder import RunFolder
from locant.runs.sweep import Entry, Manifest, SweepFolder, all_entries, is_outside, weights_of
from locant.sweeps.evaluation import scoring_keys, training_identity
from locant.sweeps.experiment import PlannedRun, Scoring, slug
from locant.sweeps.forks import can_be_copied, leads_to

RATE = "train.learning_rate"
_SCORINGS = "scorings/"


class Listing:
    """A sweep's list of runs. It changes `manifest` in place, and writes no file."""

    def __init__(self, sweep: SweepFolder, manifest: Manifest) -> None:
        self.sweep, self.manifest = sweep, manifest
        self.base = freeze(manifest["base"])
        self.configs = {f: freeze(self.base, keys) for f, keys in manifest["planned"].items()}
        for entry in manifest["runs"]:
            if entry["folder"] not in self.configs and self.has_trained(entry["folder"]):
                self.configs[entry["folder"]] = sweep.run(entry).config()

    def has_trained(self, folder: str) -> bool:
        run = RunFolder(self.sweep.path / folder)
        return is_readable(run) and run.has_trained()

    def variants(self) -> dict[str, Config]:
        """Each label's config as scored. An older locant kept none for a run that had not begun."""
        return {
            e["variant"]: self.configs.get(e["folder"], self.base) for e in self.manifest["runs"]
        }

    def as_listed(self, entry: Entry) -> PlannedRun | None:
        """A final run that is to be scored as its entry says, and not trained."""
        weights = weights_of(entry)
        if not self.configs.keys() >= {weights, entry["folder"]}:
            return None
        trained, scored = self.configs[weights], self.configs[entry["folder"]]
        keys = {
            k: scored.value(k) for k in KEYS if k in SCORING or scored.value(k) != trained.value(k)
        }
        return PlannedRun(entry["variant"], trained, weights, tuple(keys.items()), weights)

    def place_trials(self, runs: Sequence[PlannedRun]) -> list[PlannedRun]:
        entries = self.manifest["tuning"]["runs"]
        placed = self._find_weights(runs, entries)
        for run in placed:
            _put(entries, _key(run), {"folder": run.folder})
        return placed

    def place_finals(self, runs: Sequence[PlannedRun]) -> list[PlannedRun]:
        """Gives the final runs their folders and scorings, and the rates that tuning has chosen."""
        chosen = self.manifest.get("tuning", {}).get("chosen", {})
        tuned = [
            run._replace(config=freeze(run.config, {RATE: chosen[run.variant]}))
            if run.variant in chosen and not run.source
            else run
            for run in runs
        ]
        placed = []
        for run in self._find_weights(tuned, self.manifest["runs"]):
            weights, scored = run.source or run.folder, run.scored
            wanted = [scored, *(_with(scored, each) for each in self.manifest["scorings"].values())]
            places = [self._scores_of(weights, config) for config in wanted]
            _put(self.manifest["runs"], _key(run), places[0])
            scorings = (Scoring(c, p["folder"]) for c, p in zip(wanted, places, strict=True))
            placed.append(run._replace(scorings=tuple(s for s in scorings if s.folder != weights)))
        self.list_further_scorings()
        return placed

    def list_further_scorings(self) -> None:
        """Gives each further scoring an entry for each final run, and records every config."""
        manifest = self.manifest
        for scoring in manifest["scorings"].values():
            errors = {e["folder"]: {"error": e["error"]} for e in scoring["runs"] if "error" in e}
            scoring["runs"] = []
            for entry in manifest["runs"]:
                if scored := self.configs.get(entry["folder"]):
                    place = self._scores_of(weights_of(entry), _with(scored, scoring))
                    key = {"variant": entry["variant"], "seed": entry["seed"]}
                    scoring["runs"].append(key | place | errors.get(place["folder"], {}))
        listed = {entry["folder"] for entry in all_entries(manifest)}
        manifest["base"] = asdict(self.base)
        manifest["planned"] = {
            folder: {key: new for key, (_, new) in differences(self.base, config).items()}
            for folder, config in self.configs.items()
            if folder in listed or not folder.startswith(_SCORINGS)
        }

    def forget_errors(self, runs: Sequence[PlannedRun]) -> None:
        """Lets the training and the scorings of these runs be tried again."""
        trained = {run.folder for run in runs if not run.source}
        scored = {scoring.folder for run in runs for scoring in run.scorings}
        for entry in all_entries(self.manifest):
            is_ready = (
                entry["folder"] in scored
                and (self.sweep.trained(entry).path / "results.json").exists()
            )
            if weights_of(entry) in trained or is_ready:
                entry.pop("error", None)

    def _scores_of(self, weights: str, config: Config) -> dict[str, str]:
        """The part of an entry that says where these weights' scores under `config` are."""
        changes = {key: new for key, (_, new) in differences(self.configs[weights], config).items()}
        if not changes and not Path(weights).is_absolute():
            return {"folder": weights}
        folder = f"{_scorings_of(weights)}/{slug(label_for(changes))}"
        self.configs[folder] = config
        return {"folder": folder, "weights": weights}

    def _find_weights(self, runs: Sequence[PlannedRun], entries: list[Entry]) -> list[PlannedRun]:
        """The runs, each with the folder that it trains in and the config that this holds."""
        launched = {run.variant for run in runs if not run.source}
        listed = {_as_tuple(entry): weights_of(entry) for entry in entries}
        # Listed folders come last, so they win where an older locant trained one config twice.
        known = [f for f in [*self.configs, *listed.values()] if f in self.configs and _trains(f)]
        folders = {training_identity(self.configs[folder]): folder for folder in known}
        taken = {folders.get(training_identity(run.config)) for run in runs if not run.source}
        taken |= {e["folder"] for e in entries if e["variant"] not in launched}
        placed: dict[int, PlannedRun] = {}
        fixed: set[str] = set()
        for i, run in sorted(enumerate(runs), key=lambda item: bool(item[1].source)):
            if run.source:
                placed[i] = self._scored_only(run)
                continue
            wanted, held = training_identity(run.config), listed.get(_as_tuple(_key(run)), "")
            if held in self.configs and training_identity(self.configs[held]) == wanted:
                folder = held
            elif wanted in folders:
                folder = folders[wanted]
            elif held and held not in taken and self._can_go_on(held, run.config):
                folder = held
            else:
                folder = self._unused(run.folder)
            # A folder keeps the keys of scoring that it began with. Others get a scoring.
            begun = folder in fixed or self.has_trained(folder)
            parent = "" if begun else self._parent(run.config, known)
            model = self.configs.get(folder if begun else parent)
            config = _scored_like(run.config, model or run.scored)
            folders[wanted], self.configs[folder] = folder, config
            taken.add(folder)
            fixed.add(folder)
            placed[i] = run._replace(config=config, folder=folder, parent=parent)
        return [placed[i] for i in range(len(runs))]

    def _scored_only(self, run: PlannedRun) -> PlannedRun:
        if _trains(run.source):  # its weights may just have been given more steps
            return run._replace(config=self.configs[run.source])
        self.configs[run.source] = run.config
        return run._replace(folder=_scorings_of(run.source))

    def _parent(self, config: Config, known: Sequence[str]) -> str:
        """The longest finished run that has taken the first steps of `config`."""
        shorter = [
            folder
            for folder in known
            if self.configs[folder].train.steps < config.train.steps
            and leads_to(self.configs[folder], config)
            and can_be_copied(RunFolder(self.sweep.path / folder))
        ]
        return max(shorter, key=lambda folder: self.configs[folder].train.steps, default="")

    def _can_go_on(self, folder: str, config: Config) -> bool:
        """Whether the folder fits the config, of which only the learning rate can differ by now."""
        if not _trains(folder):
            return False
        if not self.has_trained(folder):
            return True
        trained = RunFolder(self.sweep.path / folder).config()
        return trained.train.learning_rate == config.train.learning_rate

    def _unused(self, folder: str) -> str:
        used = self.configs.keys() | {entry["folder"] for entry in all_entries(self.manifest)}
        names = chain([folder], (f"{folder}.{number}" for number in count(2)))
        return next(name for name in names if name not in used)


def _trains(folder: str) -> bool:
    """Whether the folder is one that the sweep trains in."""
    return not (folder.startswith(_SCORINGS) or is_outside({"folder": folder}))


def _scorings_of(weights: str) -> str:
    if _trains(weights):
        return _SCORINGS + weights.removeprefix("runs/")
    return f"{_SCORINGS}{slug(Path(weights).name)}-{slug(weights)[-6:]}"


def _with(config: Config, scoring: Mapping[str, Any]) -> Config:
    """The config under a further scoring. Only the main test set is also scored joined."""
    changes = scoring["changes"]
    return freeze(config, {"data.concatenate": 0} if "data.test" in changes else {}, changes)


def _scored_like(config: Config, model: Config) -> Config:
    keys = scoring_keys(model)
    return config if keys == scoring_keys(config) else freeze(config, keys)


def _key(run: PlannedRun) -> Entry:
    key: Entry = {"variant": run.variant, "seed": run.config.seed}
    is_trial = run.folder.startswith("tuning/")
    return key | ({"learning_rate": run.config.train.learning_rate} if is_trial else {})


def _as_tuple(entry: Entry) -> Hashable:
    return entry["variant"], entry["seed"], entry.get("learning_rate")


def _put(entries: list[Entry], key: Entry, place: dict[str, str]) -> None:
    """Lists the run at this place. An entry that is already there keeps its error."""
    entry = next((each for each in entries if key.items() <= each.items()), None)
    if entry is None:
        entries.append(key | place)
    elif entry["folder"] != place["folder"]:
        entries[entries.index(entry)] = key | place
