"""A sweep folder: its list of runs, and what became of each. The manual gives the format."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Literal, Self

from locant.config.keys import freeze
from locant.errors import InputError, LocantError
from locant.runs.damage import UNREADABLE, damage
from locant.runs.folder import FORMAT, RunFolder, read_manifest, require_unused
from locant.runs.migrations import migrated_sweep
from locant.system.files import local_path, read_json, write_json
from locant.system.locks import locked
from locant.tasks.metrics import metric_for

Entry = dict[str, Any]
Manifest = dict[str, Any]
Status = Literal["finished", "diverged", "failed", "unfinished", "damaged"]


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
            stored = read_manifest(self._manifest, "sweep")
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
