"""The time that a sweep has left, from what each part of its runs has taken so far."""

import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from locant.config.schema import Config
from locant.runs.damage import UNREADABLE
from locant.runs.folder import RunFolder
from locant.runs.metrics import read_rows
from locant.sweeps.status import RunProgress
from locant.tasks.registry import describe

Timings = dict[str, float]  # the seconds of each part of a run

# A part that has overrun its estimate is still not over.
_LEAST_SHARE_LEFT = 0.1


class TimeLeft(NamedTuple):
    seconds: float
    unmeasured: list[str]  # the parts that no run has been through yet, and that are left out


def time_left(root: Path, runs: Sequence[RunProgress]) -> TimeLeft | None:
    """The time left with as many runs side by side as now. None until a run shows its pace.

    A part that a run has not been through takes the median of the runs that are most like it.
    Only a variant's first run compiles in full, so that counts before the variant itself.
    """
    runs = list({run.folder: run for run in runs}.values())
    timings = {run: _timings(RunFolder(root / run.folder), run) for run in runs}
    if not any({"step", "scoring"} & measured.keys() for measured in timings.values()):
        return None
    firsts = set({(run.variant, run.weights == ""): run for run in reversed(runs)}.values())
    kins = {
        run: [(), (run.variant,), (run in firsts,), (run.variant, run in firsts)] for run in runs
    }
    groups: dict[tuple[Any, ...], list[Timings]] = {}
    for run in runs:
        for kin in kins[run]:
            groups.setdefault(kin, []).append(timings[run])
    medians = {kin: _medians(found) for kin, found in groups.items()}

    seconds, unmeasured = dict.fromkeys((r.weights or r.folder for r in runs), 0.0), set()
    for run in (run for run in runs if run.has_work):
        known = {part: x for kin in kins[run] for part, x in medians[kin].items()}
        known |= {part: x for part, x in medians[run.variant,].items() if part in ("step", "every")}
        known |= timings[run]
        known = {"scoring": known["guess"]} | known if "guess" in known else known
        counts = _parts_left(run, int(known.get("every", run.steps)))
        unmeasured |= {part for part, count in counts.items() if count and part not in known}
        whole = sum(count * known.get(part, 0) for part, count in counts.items())
        spent = _since_last_row(RunFolder(root / run.folder)) if run.status == "running" else 0
        seconds[run.weights or run.folder] += max(whole - spent, _LEAST_SHARE_LEFT * whole)
    side_by_side = max(1, len({r.weights or r.folder for r in runs if r.status == "running"}))
    total = max(sum(seconds.values()) / side_by_side, *seconds.values())
    return TimeLeft(total, sorted(unmeasured - {"step"}))


def _parts_left(run: RunProgress, every: int) -> dict[str, int]:
    if not run.steps:
        return {"scoring": 1}
    return {
        "compiling": run.status != "running" or not run.step,
        "step": run.steps_left,
        "validating": -(-run.steps // every) - run.step // every if run.steps_left else 0,
        "scoring": 1,
    }


def _since_last_row(run: RunFolder) -> float:
    return max(0, time.time() - run.metrics.stat().st_mtime) if run.metrics.exists() else 0


def _medians(timings: Sequence[Timings]) -> Timings:
    parts = {part for measured in timings for part in measured}
    return {part: median(each[part] for each in timings if part in each) for part in parts}


def _timings(folder: RunFolder, run: RunProgress) -> Timings:
    """The seconds of each part that the run has been through, and its steps between validations."""
    try:
        found = _from_log(read_rows(folder.metrics)) if run.steps else {}
    except UNREADABLE:
        return {}
    with suppress(*UNREADABLE):
        manifest, config = folder.manifest(), folder.config()
        found["every"] = config.train.eval_every
        if "scoring_seconds" in manifest:
            found["scoring"] = manifest["scoring_seconds"]
        elif "first validation" in found:
            compiling = found["first validation"] - found["validating"]
            found["guess"] = compiling + found["validating"] * _validations(config, manifest)
    return found


def _from_log(rows: list[dict[str, Any]]) -> Timings:
    if not rows or (last := rows[-1])["step"] < 2:  # the first step's time is mostly compilation
        return {}
    timed = [row for row in rows if "wall_seconds" in row]
    paces, validated = [], []
    for before, row in pairwise(timed):
        seconds, steps = (row[key] - before[key] for key in ("wall_seconds", "step"))
        if "dev_loss" in row:
            validated.append((seconds, steps))
        else:
            paces.append(seconds / steps)
    pace = median(paces or [last["target_tokens"] / last["step"] / last["tokens_per_second"]])
    found = {"step": pace}
    if extra := [max(0, seconds - steps * pace) for seconds, steps in validated]:
        found |= {"validating": median(extra[1:] or extra), "first validation": max(extra[:2])}
    if timed and timed[0]["step"] == 1:
        found["compiling"] = timed[0]["wall_seconds"]
        found["compiling"] += found["first validation"] - found["validating"] if extra else 0
    return found


def _validations(config: Config, manifest: dict[str, Any]) -> float:
    """The work of the final scoring, in validations: every split, with each beam or window."""
    sizes = {split: each["pairs"] for split, each in manifest["data"].items() if split != "train"}
    passes = config.decode.beam if describe(config).searches else len(config.data.window_lengths)
    return passes * sum(sizes.values()) / sizes["dev"]
