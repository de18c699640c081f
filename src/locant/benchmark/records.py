"""What the scorecard needs of a scheme's runs on one task: read from a sweep, or from a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, Self

import numpy as np

from locant.benchmark.tasks import Counts, Task
from locant.errors import InputError
from locant.report.run import Run
from locant.runs.sweep import SweepFolder
from locant.sweeps.experiment import slug
from locant.system.files import read_json, write_json


class Record(NamedTuple):
    recipe: str
    seeds: list[int]
    diverged: int  # so many of the seeds, which count as having no answer right
    counts: Counts
    learning_rate: float
    parameters: int
    step_seconds: float
    origin: dict[str, str]  # the device, and the code that trained it

    def to_json(self) -> dict[str, Any]:
        """Only for a generated task, where an example takes one bit."""
        counts = (fields := self._asdict()).pop("counts")
        rows = [np.packbits(row > 0).tobytes().hex() for row in counts[..., 0]]
        return fields | {"right": rows, "examples": counts.shape[1]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        rows = [np.frombuffer(bytes.fromhex(row), np.uint8) for row in stored["right"]]
        right = np.unpackbits(np.array(rows), axis=1, count=stored["examples"])
        fields = {**stored, "counts": np.stack([right, np.ones(right.shape)], axis=-1)}
        return cls(*(fields[name] for name in cls._fields))


Records = dict[str, dict[str, Record]]  # for each scheme, and each task


def measured(sweep: SweepFolder, task: Task, scheme: str, seeds: Sequence[int]) -> Record | None:
    """The record of these seeds. None unless each has a score, and one finished."""
    manifest = sweep.manifest()
    entries = {e["seed"]: e for e in manifest["runs"] if e["variant"] == scheme}
    ends = [seed in entries and sweep.final_status(entries[seed], manifest) for seed in seeds]
    scored = {"finished", "diverged"} if task.if_diverged else {"finished"}
    if not {"finished"} <= set(ends) <= scored:
        return None
    counts, runs = [], []
    for seed, end in zip(seeds, ends, strict=True):
        if end == "finished":
            runs.append(run := Run(sweep.run(entries[seed]), task.metric.name))
            counts.append(task.counts(run))
        else:
            counts.append(np.array([task.if_diverged] * len(task.lengths)))
    start = runs[0].manifest["produced_by"][-1]
    origin = {"device": start["devices"][0], "commit": start["commit"] or ""}
    return Record(
        task.recipe,
        list(seeds),
        ends.count("diverged"),
        np.array(counts),
        runs[0].config.train.learning_rate,
        runs[0].results["parameters"],
        median(map(_step_seconds, runs)),
        origin | {name: start["packages"][name] for name in ("locant", "jax")},
    )


def _step_seconds(run: Run) -> float:
    """From the median of the logged speeds, which leaves out compiling."""
    tokens = run.results["target_tokens"] / run.results["steps"]
    return tokens / median(row["tokens_per_second"] for row in run.log)


def save(folder: Path, scheme: str, records: Mapping[str, Record]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tasks = {task: record.to_json() for task, record in records.items()}
    write_json(folder / f"{slug(scheme)}.json", {"scheme": scheme, "tasks": tasks})


def load(folder: Path) -> Records:
    found = {}
    for path in sorted(folder.glob("*.json")):
        stored = read_json(path)
        try:
            found[stored["scheme"]] = {t: Record.from_json(x) for t, x in stored["tasks"].items()}
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(f"{path} is not the record of a baseline.") from None
    return found


def comparable(records: Records, tasks: Sequence[Task]) -> Records:
    """Those of the records that have just these tasks' recipes."""
    recipes = {task.name: task.recipe for task in tasks}
    kept = {
        scheme: {
            name: record for name, record in each.items() if record.recipe == recipes.get(name)
        }
        for scheme, each in records.items()
    }
    return {scheme: each for scheme, each in kept.items() if each}
