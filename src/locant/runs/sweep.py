"""A sweep folder: its list of runs, and what became of each. The manual gives the format."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Literal, Self

from locant.errors import InputError
from locant.files import local_path, read_json, write_json
from locant.locks import locked
from locant.runs.folder import FORMAT, RunFolder, read_manifest, require_unused
from locant.runs.migrations import migrated_sweep

Entry = dict[str, Any]
Manifest = dict[str, Any]
Status = Literal["finished", "diverged", "failed", "unfinished"]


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
            "metric": "bleu",
            "baseline": baseline,
            "comparisons": against_baseline(labels, baseline),
            "planned": {},
            "scaled_down": False,
        }
        return stored | {key: value for key, value in defaults.items() if key not in stored}

    def run(self, entry: Entry) -> RunFolder:
        return RunFolder(self.path / entry["folder"])

    def status(self, entry: Entry, steps: int | None = None) -> Status:
        return "failed" if "error" in entry else run_status(self.run(entry), steps)

    def final_status(self, entry: Entry, manifest: Manifest) -> Status:
        """The status in the report, where a run that awaits more steps or tuning has no score."""
        if (status := self.status(entry)) != "finished":
            return status
        untuned = "tuning" in manifest and entry["variant"] not in manifest["tuning"]["chosen"]
        return "unfinished" if untuned else self.status(entry, planned_steps(manifest, entry))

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
    results = run.results()
    return results["status"] if results and steps in (None, stored_steps(run)) else "unfinished"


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
    """The tuning runs, and then the final ones."""
    return manifest.get("tuning", {}).get("runs", []) + manifest["runs"]


def against_baseline(labels: list[str], baseline: str) -> list[list[str]]:
    return [[label, baseline] for label in labels if label != baseline]
