"""How far each run has come, and how long the rest will take, from saved files alone."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from locant.errors import InputError
from locant.runs.corruption import UNREADABLE, corruption
from locant.runs.folder import RunFolder
from locant.runs.sweep import SweepFolder, SweepRun, run_status
from locant.sweeps.jobs import is_running

_TAIL_BYTES = 4096


@dataclass(frozen=True)
class Progress:
    """One line of `locant status`."""

    variant: str
    name: str
    folder: str
    status: str  # a run's status in its sweep, or "running"
    remark: str = ""
    step: int = 0
    steps: int = 0  # 0 for a scoring
    seconds_per_step: float | None = None

    @property
    def steps_left(self) -> int:
        return self.steps - self.step if self.status in ("running", "unfinished") else 0


def progress_in(path: str | Path) -> list[Progress]:
    """The progress of a sweep's runs and scorings, or of a single run."""
    if (sweep := SweepFolder(path)).exists():
        lines = [*training_progress(sweep), *_scoring_progress(sweep)]
        faults = {line.folder: corruption(RunFolder(sweep.path / line.folder)) for line in lines}
        return [
            replace(line, status="damaged", remark=fault)
            if (fault := faults[line.folder])
            else line
            for line in lines
        ]
    if not (sweep.path / "run.json").exists():
        raise InputError(f"{path} is neither a sweep nor a run folder.")
    folder = RunFolder.open(path)
    if fault := corruption(folder):
        raise InputError(fault)
    config = folder.config()
    run = SweepRun(variant=config.model.positions, kind="final", config=config, training=config)
    return [_progress(run, folder)]


def training_progress(sweep: SweepFolder) -> list[Progress]:
    """A line for each run that trains. Weights that only scorings use get one line too."""
    record, lines = sweep.read(), []
    runs = [run for run in record.tuning_runs + record.runs if run.kind != "external"]
    shown = {run.folder for run in runs}
    for run in runs:
        if not (run.is_scoring and run.weights in shown):
            shown.add(run.weights)
            lines.append(_progress(run, sweep.weights_of(run)))
    return lines


def _scoring_progress(sweep: SweepFolder) -> list[Progress]:
    record, lines = sweep.read(), []
    named = [("scoring", record.runs), *((name, x.runs) for name, x in record.scorings.items())]
    for name, runs in named:
        for run in (run for run in runs if run.is_scoring):
            status: str = sweep.status_of(run, record)
            if status == "unfinished" and is_running(sweep.path / run.folder):
                status = "running"
            lines.append(
                Progress(run.variant, f"{run.name}, {name}", run.folder, status, run.error)
            )
    return lines


def _progress(run: SweepRun, folder: RunFolder) -> Progress:
    steps = run.training.train.steps
    status: str = run_status(folder, steps)
    step, loss, pace = _last_logged(folder)
    remark = f"loss {loss:.3f}" if step else ""
    if run.error and not (run.is_scoring and status == "finished"):
        status, remark = "failed", run.error
    elif status == "diverged":
        remark = (folder.results() or {}).get("cause", "")
    elif status == "unfinished" and is_running(folder.path):
        status = "running"
    return Progress(run.variant, run.name, run.weights, status, remark, step, steps, pace)


def _last_logged(folder: RunFolder) -> tuple[int, float, float | None]:
    """The step, the loss and the seconds per step in the last whole line of the run's log."""
    try:
        with folder.metrics.open("rb") as file:
            file.seek(max(0, folder.metrics.stat().st_size - _TAIL_BYTES))
            line = json.loads(file.read().split(b"\n")[-2])
        step, loss, speed = int(line["step"]), float(line["loss"]), line.get("tokens_per_second")
        # The first step's time is mostly compilation.
        return step, loss, line["target_tokens"] / step / speed if speed and step > 1 else None
    except (*UNREADABLE, IndexError, ValueError, RecursionError):
        return 0, 0.0, None


def headline(lines: Sequence[Progress]) -> str:
    return ", ".join(f"{n} {status}" for status, n in Counter(x.status for x in lines).items())


def seconds_left(lines: Sequence[Progress]) -> float:
    """The steps left times the median pace, with as many runs side by side as there are now.

    The pace is that of the variant's runs, or else of all runs. With no pace yet, the result is 0.
    """
    runs = {line.folder: line for line in lines}.values()
    timed = [(run.variant, run.seconds_per_step) for run in runs if run.seconds_per_step]
    if not timed:
        return 0
    paces = {
        label: median([x for other, x in timed if other == label] or [x for _, x in timed])
        for label in {run.variant for run in runs}
    }
    seconds = [run.steps_left * paces[run.variant] for run in runs]
    side_by_side = max(1, sum(run.status == "running" for run in runs))
    return max(sum(seconds) / side_by_side, *seconds)
