"""A sweep folder: its list of runs, and what became of each. The manual gives the format."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from locant.config.keys import freeze
from locant.config.schema import Config
from locant.errors import InputError, LocantError
from locant.runs.damage import UNREADABLE, damage
from locant.runs.folder import RunFolder, require_unused
from locant.runs.migrations import migrated_sweep
from locant.runs.record import FORMAT, read_versioned
from locant.system.files import local_path, read_json, write_json
from locant.system.locks import locked
from locant.tasks.metrics import metric_for

Entry = dict[str, Any]
Manifest = dict[str, Any]
Status = Literal["finished", "diverged", "failed", "unfinished", "damaged"]
Pair = tuple[str, str]  # the labels of a system and of what it is compared against


@dataclass(frozen=True, kw_only=True)
class SweepRun:
    """One variant with one seed: the weights that it has, and how they are scored.

    Folders are relative to the sweep's, except the weights of an external model.
    """

    variant: str
    kind: Literal["final", "tuning", "external"]  # an external model was trained elsewhere
    config: Config  # as it is scored
    folder: str  # where its scores are
    training: Config  # as its weights are trained
    weights: str  # where they are: `folder`, unless they are scored under another config
    error: str = ""
    has_config: bool = True  # format 1 stored none for a run that had not begun

    @property
    def seed(self) -> int:
        return self.config.seed

    @property
    def learning_rate(self) -> float:
        return self.training.train.learning_rate

    @property
    def is_scoring(self) -> bool:
        """Whether its folder holds only scores, of weights that are in another."""
        return self.folder != self.weights

    @property
    def name(self) -> str:
        """What tells it from the other runs of its variant."""
        return f"tuning at {self.learning_rate:g}" if self.kind == "tuning" else f"seed {self.seed}"


@dataclass(frozen=True)
class FurtherScoring:
    """A test set or search that every final run is also scored with."""

    changes: Mapping[str, Any]
    after_the_fact: bool = False
    runs: tuple[SweepRun, ...] = ()


@dataclass(frozen=True)
class Tuning:
    learning_rates: tuple[float, ...] = ()
    runs: tuple[SweepRun, ...] = ()
    chosen: Mapping[str, float] = field(default_factory=dict)  # the rate of each variant
    at_edge: tuple[str, ...] = ()  # the variants whose rate is the lowest or highest that was tried


@dataclass(frozen=True)
class UntilDecided:
    margin: float
    looks: tuple[int, ...]  # the number of seeds at each interim analysis
    replanned: bool = False


@dataclass(frozen=True)
class Published:
    source: str
    figures: Mapping[str, Mapping[str, float]]  # by variant, and then by metric
    overridden: tuple[str, ...] = ()  # the keys that the launch has changed


@dataclass(frozen=True, kw_only=True)
class SweepRecord:
    """The content of sweep.json."""

    base: Config = field(default_factory=Config)
    runs: tuple[SweepRun, ...] = ()  # the final ones
    question: str = ""
    metric: str = ""  # empty where each variant is scored by its own task's
    baseline: str = ""
    comparisons: tuple[Pair, ...] = ()
    scorings: Mapping[str, FurtherScoring] = field(default_factory=dict)
    tuning: Tuning | None = None
    until_decided: UntilDecided | None = None
    afterwards: tuple[str, ...] = ()  # a clause for each choice made once scores were known
    published: Published | None = None
    scaled_down: bool = False

    @property
    def variants(self) -> dict[str, Config]:
        """Each label's config, as it is scored."""
        return {run.variant: run.config for run in self.runs}

    @property
    def tuning_runs(self) -> tuple[SweepRun, ...]:
        return self.tuning.runs if self.tuning else ()

    @property
    def further_runs(self) -> tuple[SweepRun, ...]:
        return tuple(run for scoring in self.scorings.values() for run in scoring.runs)

    @property
    def all_runs(self) -> tuple[SweepRun, ...]:
        return self.tuning_runs + self.runs + self.further_runs


class SweepFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = local_path(path)
        self._manifest = self.path / "sweep.json"

    @classmethod
    def open(cls, path: str | Path) -> Self:
        sweep = cls(path)
        if not sweep.exists():
            hint = " It is a single run." if (sweep.path / "run.json").exists() else ""
            raise InputError(f"{path} is not a sweep folder.{hint}")
        sweep.manifest()
        return sweep

    def exists(self) -> bool:
        return self._manifest.exists()

    def manifest(self) -> Manifest:
        """sweep.json, with defaults for what it lacks, other than `tuning` and `published`."""
        if self.exists():
            stored = read_versioned(self._manifest, "sweep")
        else:
            require_unused(self.path, "sweep")
            stored = {"format_version": FORMAT, "base": {}, "runs": []}
        try:
            labels, stored = variants(stored), migrated_sweep(stored, self.path)
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"{self._manifest} does not describe a locant sweep.") from None
        baseline = stored.get("baseline", labels[0] if labels else "")
        defaults = {
            "question": "",
            "metric": "" if "metric" in stored else metric_for(freeze(stored["base"])).name,
            "baseline": baseline,
            "comparisons": against_baseline(labels, baseline),
            "planned": {},
            "scorings": {},
            "scaled_down": False,
        }
        return stored | {key: value for key, value in defaults.items() if key not in stored}

    def read(self) -> SweepRecord:
        """The content of sweep.json, which is empty for a folder that holds no sweep yet."""
        stored = self.manifest()
        try:
            return _decoded(stored, self.path)
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"{self._manifest} does not describe a locant sweep.") from None

    def folder_of(self, run: SweepRun) -> RunFolder:
        """The folder with the run's scores."""
        return RunFolder(self.path / run.folder)

    def weights_of(self, run: SweepRun) -> RunFolder:
        return RunFolder(self.path / run.weights)

    def status_of(self, run: SweepRun, record: SweepRecord) -> Status:
        """The status in the report, where a run that awaits more steps or tuning has no score."""
        if run.error:
            return "failed"
        folder, weights = self.folder_of(run), self.weights_of(run)
        steps = run.config.train.steps if run.has_config else None
        if run.is_scoring and run_status(weights) == "diverged":
            return "diverged"
        status = run_status(folder)
        if status == "unfinished" and run.is_scoring and damage(weights):
            return "damaged"
        if status != "finished":
            return status
        if damage(folder):
            return "damaged"
        if record.tuning and run.kind == "final" and run.variant not in record.tuning.chosen:
            return "unfinished"
        return run_status(folder, steps)

    def run(self, entry: Entry) -> RunFolder:
        """The folder with the entry's scores."""
        return RunFolder(self.path / entry["folder"])

    def trained(self, entry: Entry) -> RunFolder:
        """The folder with the entry's weights."""
        return RunFolder(self.path / weights_of(entry))

    def status(self, entry: Entry, steps: int | None = None) -> Status:
        if "error" in entry:
            return "failed"
        if "weights" in entry and run_status(self.trained(entry), steps) == "diverged":
            return "diverged"
        status = run_status(self.run(entry), steps)
        awaits_source = "weights" in entry and status == "unfinished"
        return "damaged" if awaits_source and damage(self.trained(entry)) else status

    def final_status(self, entry: Entry, manifest: Manifest) -> Status:
        """The status in the report, where a run that awaits more steps or tuning has no score."""
        if (status := self.status(entry)) != "finished":
            return status
        if damage(self.run(entry)):
            return "damaged"
        untuned = "tuning" in manifest and entry["variant"] not in manifest["tuning"]["chosen"]
        if untuned and not is_outside(entry):
            return "unfinished"
        return self.status(entry, planned_steps(manifest, entry))

    def require_sound_runs(self) -> None:
        """Raises if a final run or one of its scorings has failed, diverged or been damaged."""
        manifest = self.manifest()
        entries = all_entries(manifest | {"tuning": {}})
        statuses = {entry["folder"]: self.final_status(entry, manifest) for entry in entries}
        kinds = {"failed or diverged": ("failed", "diverged"), "are damaged": ("damaged",)}
        for wording, ends in kinds.items():
            if broken := [folder for folder, status in statuses.items() if status in ends]:
                raise LocantError(f"these runs {wording}: {', '.join(broken)}.")

    def lock(self) -> AbstractContextManager[bool]:
        """The lock for whoever writes sweep.json or the report. Readers need none."""
        self.path.mkdir(parents=True, exist_ok=True)
        return locked(self.path / ".lock")

    @contextmanager
    def editing(self) -> Iterator[Manifest]:
        """Yields the manifest and then saves it, while other launchers wait their turn."""
        with self.lock():
            manifest = self.manifest()
            yield manifest
            write_json(self._manifest, manifest)


def _decoded(stored: Mapping[str, Any], path: Path) -> SweepRecord:
    base = freeze(stored["base"])
    configs = {folder: freeze(base, keys) for folder, keys in stored["planned"].items()}

    def run(entry: Mapping[str, Any], kind: Literal["final", "tuning"] = "final") -> SweepRun:
        folder, weights = entry["folder"], entry.get("weights") or entry["folder"]
        if folder not in configs:
            with suppress(*UNREADABLE):
                configs[folder] = RunFolder(path / folder).config()
        own = {"seed": entry["seed"]}
        if kind == "tuning":
            own["train.learning_rate"] = entry["learning_rate"]
        config = configs.get(folder, base)
        if any(config.value(key) != value for key, value in own.items()):
            config = freeze(config, own)
        return SweepRun(
            variant=entry["variant"],
            kind="external" if Path(weights).is_absolute() else kind,
            config=config,
            folder=folder,
            training=config if weights == folder else configs.get(weights, config),
            weights=weights,
            error=entry.get("error", ""),
            has_config=folder in configs,
        )

    def tuning(runs: list[Any], **rest: Any) -> Tuning:
        return Tuning(runs=tuple(run(entry, "tuning") for entry in runs), **_with_tuples(rest))

    def scoring(runs: list[Any], changes: Any = (), **rest: Any) -> FurtherScoring:
        return FurtherScoring(dict(changes), runs=tuple(map(run, runs)), **rest)

    optional: dict[str, Any] = {"until_decided": UntilDecided, "published": Published}
    return SweepRecord(
        base=base,
        runs=tuple(map(run, stored["runs"])),
        comparisons=tuple((system, against) for system, against in stored["comparisons"]),
        scorings={name: scoring(**each) for name, each in stored["scorings"].items()},
        tuning=tuning(**stored["tuning"]) if "tuning" in stored else None,
        afterwards=tuple(stored.get("afterwards", ())),
        **{key: stored[key] for key in ("question", "metric", "baseline", "scaled_down")},
        **{k: kind(**_with_tuples(stored[k])) for k, kind in optional.items() if k in stored},
    )


def _with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(x) if isinstance(x, list) else x for key, x in fields.items()}


def pairs_against(labels: Iterable[str], baseline: str) -> tuple[Pair, ...]:
    return tuple((label, baseline) for label in labels if label != baseline)


def run_status(run: RunFolder, steps: int | None = None) -> Status:
    """What the run's results say, unless they are from a launch with other `steps` than these."""
    try:
        results = run.results()
        return results["status"] if results and steps in (None, stored_steps(run)) else "unfinished"
    except UNREADABLE:
        return "damaged"


def stored_steps(run: RunFolder) -> int | None:
    config = run.path / "config.json"
    return read_json(config)["train"]["steps"] if config.exists() else None


def variants(manifest: Manifest) -> list[str]:
    return list(dict.fromkeys(entry["variant"] for entry in manifest["runs"]))


def planned_steps(manifest: Manifest, entry: Entry) -> int | None:
    """The steps last asked of the run, or None if its launcher recorded no plan."""
    if (changes := manifest["planned"].get(entry["folder"])) is None:
        return None
    return changes.get("train.steps") or manifest["base"]["train"]["steps"]


def all_entries(manifest: Manifest) -> list[Entry]:
    """The tuning runs, the final ones, and then their further scorings."""
    further = [entry for scoring in manifest["scorings"].values() for entry in scoring["runs"]]
    return manifest.get("tuning", {}).get("runs", []) + manifest["runs"] + further


def weights_of(entry: Entry) -> str:
    """The folder with the entry's weights. Entries that agree in it share one training."""
    return entry.get("weights") or entry["folder"]


def is_outside(entry: Entry) -> bool:
    """Whether the entry scores a model that the sweep did not train."""
    return Path(weights_of(entry)).is_absolute()


def scored_as(manifest: Manifest, name: str) -> Manifest:
    """The manifest with one of its further scorings in place of the main one."""
    return manifest | {"runs": manifest["scorings"][name]["runs"]}


def against_baseline(labels: list[str], baseline: str) -> list[list[str]]:
    return [[label, baseline] for label in labels if label != baseline]
