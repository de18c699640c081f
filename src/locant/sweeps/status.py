"""How far each run has come, and the time left, from saved files alone."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from locant.errors import InputError
from locant.runs.folder import RunFolder
from locant.runs.sweep import SweepFolder, all_entries, planned_steps, run_status, stored_steps
from locant.sweeps.claims import is_running

_TAIL_BYTES = 4096


class RunProgress(NamedTuple):
    variant: str
    run: str
    folder: str
    status: str  # as SweepFolder.status, or "running"
    step: int
    steps: int
    seconds_per_step: float | None
    remark: str

    @property
    def steps_left(self) -> int:
        return self.steps - self.step if self.status in ("running", "unfinished") else 0


def standings_in(path: str | Path) -> list[RunProgress]:
    """The progress of a sweep's runs, or of a single run."""
    if SweepFolder(path).exists():
        return standings(SweepFolder.open(path))
    if not (RunFolder(path).path / "run.json").exists():
        raise InputError(f"{path} is neither a sweep nor a run folder.")
    run = RunFolder.open(path)
    config = run.config()
    names = config.model.positions, f"seed {config.seed}", str(path)
    return [_standing(run, names, config.train.steps, error="")]


def standings(sweep: SweepFolder) -> list[RunProgress]:
    manifest, found = sweep.manifest(), []
    for entry in all_entries(manifest):
        run, steps = sweep.run(entry), manifest["base"]["train"]["steps"]
        steps = planned_steps(manifest, entry) or stored_steps(run) or steps
        rate = entry.get("learning_rate")
        name = f"tuning at {rate:g}" if rate else f"seed {entry['seed']}"
        names = entry["variant"], name, entry["folder"]
        found.append(_standing(run, names, steps, entry.get("error", "")))
    return found


def headline(runs: Sequence[RunProgress]) -> str:
    return ", ".join(f"{n} {status}" for status, n in Counter(r.status for r in runs).items())


def seconds_left(runs: Sequence[RunProgress]) -> float | None:
    """The training left, with as many runs side by side as now. None until a run shows its pace.

    A run that has not begun gets the mean pace of its variant, or failing that of all runs.
    """
    runs = list({run.folder: run for run in runs}.values())
    paces = [(run.variant, run.seconds_per_step) for run in runs if run.seconds_per_step]
    if not paces:
        return None
    seconds = []
    for run in runs:
        alike = [pace for variant, pace in paces if variant == run.variant]
        pace = run.seconds_per_step or mean(alike or [pace for _, pace in paces])
        seconds.append(run.steps_left * pace)
    side_by_side = max(1, sum(run.status == "running" for run in runs))
    return max(sum(seconds) / side_by_side, *seconds)


def _standing(run: RunFolder, names: tuple[str, str, str], steps: int, error: str) -> RunProgress:
    status: str = "failed" if error else run_status(run, steps)
    remark, row = error, _last_row(run)
    if status == "diverged":
        remark = (run.results() or {}).get("cause", "")
    elif status == "unfinished" and is_running(run.path):
        status = "running"
    step, pace = int(row.get("step", 0)), None
    if step > 1:  # the first step's time is mostly compilation
        pace = row["target_tokens"] / step / row["tokens_per_second"]
    if row and not remark:
        remark = f"loss {row['loss']:.3f}"
    return RunProgress(*names, status, step, steps, pace, remark)


def _last_row(run: RunFolder) -> dict[str, float]:
    try:
        with run.metrics.open("rb") as file:
            file.seek(max(0, run.metrics.stat().st_size - _TAIL_BYTES))
            # What follows the last newline is a row that is being written.
            return json.loads(file.read().split(b"\n")[-2])
    except (FileNotFoundError, IndexError, ValueError, RecursionError):
        return {}
