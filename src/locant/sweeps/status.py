"""How far each run has come, from saved files alone."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from locant.errors import InputError
from locant.runs.damage import UNREADABLE, damage
from locant.runs.folder import RunFolder
from locant.runs.sweep import (
    Entry,
    Manifest,
    SweepFolder,
    all_entries,
    is_outside,
    planned_steps,
    run_status,
    stored_steps,
    weights_of,
)
from locant.sweeps.claims import is_running

_TAIL_BYTES = 4096


class RunProgress(NamedTuple):
    variant: str
    run: str
    folder: str
    status: str  # as SweepFolder.status, or "running"
    step: int
    steps: int  # 0 for a scoring
    remark: str
    weights: str = ""  # a scoring's

    @property
    def has_work(self) -> bool:
        return self.status in ("running", "unfinished")

    @property
    def steps_left(self) -> int:
        return self.steps - self.step if self.has_work else 0


def standings_in(path: str | Path) -> list[RunProgress]:
    """The progress of a sweep's runs and scorings, or of a single run, whose folder is ""."""
    if SweepFolder(path).exists():
        sweep = SweepFolder.open(path)
        runs = [*trainings(sweep), *scorings(sweep)]
        faults = {run: damage(RunFolder(sweep.path / run.folder)) for run in runs}
        return [r._replace(status="damaged", remark=faults[r]) if faults[r] else r for r in runs]
    if not (RunFolder(path).path / "run.json").exists():
        raise InputError(f"{path} is neither a sweep nor a run folder.")
    run = RunFolder.open(path)
    if fault := damage(run):
        raise InputError(fault)
    config = run.config()
    names = config.model.positions, f"seed {config.seed}", ""
    return [_standing(run, names, config.train.steps, error="")]


def trainings(sweep: SweepFolder) -> list[RunProgress]:
    """Each entry that has weights of its own, and the first of those that only score the same."""
    manifest, found = sweep.manifest(), []
    entries = [e for e in all_entries(manifest | {"scorings": {}}) if not is_outside(e)]
    shown = {entry["folder"] for entry in entries}
    for entry in entries:
        folder, run = weights_of(entry), sweep.trained(entry)
        if "weights" in entry and folder in shown:
            continue
        shown.add(folder)
        scoring_failed = "weights" in entry and run_status(run) == "finished"
        error = "" if scoring_failed else entry.get("error", "")
        names = entry["variant"], _name(entry), folder
        found.append(_standing(run, names, _steps(manifest, entry, run), error))
    return found


def scorings(sweep: SweepFolder) -> list[RunProgress]:
    manifest, found = sweep.manifest(), []
    named = {"": manifest["runs"]} | {n: each["runs"] for n, each in manifest["scorings"].items()}
    for name, entries in named.items():
        for entry in (entry for entry in entries if "weights" in entry):
            status: str = sweep.status(entry, planned_steps(manifest, entry))
            if status == "unfinished" and is_running(sweep.run(entry).path):
                status = "running"
            names = entry["variant"], f"{_name(entry)}, {name or 'scoring'}", entry["folder"]
            found.append(
                RunProgress(*names, status, 0, 0, entry.get("error", ""), entry["weights"])
            )
    return found


def headline(runs: Sequence[RunProgress]) -> str:
    return ", ".join(f"{n} {status}" for status, n in Counter(r.status for r in runs).items())


def _name(entry: Entry) -> str:
    rate = entry.get("learning_rate")
    return f"tuning at {rate:g}" if rate else f"seed {entry['seed']}"


def _steps(manifest: Manifest, entry: Entry, run: RunFolder) -> int:
    with suppress(*UNREADABLE):
        if steps := planned_steps(manifest, entry) or stored_steps(run):
            return steps
    return manifest["base"]["train"]["steps"]


def _standing(run: RunFolder, names: tuple[str, str, str], steps: int, error: str) -> RunProgress:
    status: str = "failed" if error else run_status(run, steps)
    remark, row = error, _last_row(run)
    if status == "diverged":
        remark = (run.results() or {}).get("cause", "")
    elif status == "unfinished" and is_running(run.path):
        status = "running"
    if row and not remark:
        remark = f"loss {row['loss']:.3f}"
    return RunProgress(*names, status, int(row.get("step", 0)), steps, remark)


def _last_row(run: RunFolder) -> dict[str, float]:
    try:
        with run.metrics.open("rb") as file:
            file.seek(max(0, run.metrics.stat().st_size - _TAIL_BYTES))
            # What follows the last newline is a row that is being written.
            row = json.loads(file.read().split(b"\n")[-2])
        return {key: float(row[key]) for key in ("step", "loss")}
    except (*UNREADABLE, IndexError, ValueError, RecursionError):
        return {}
