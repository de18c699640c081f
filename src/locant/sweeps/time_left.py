"""The time that a sweep has left, from what each part of its runs has taken so far."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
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
_WITH_COMPILING = ("compiling", "scoring")


class TimeLeft(NamedTuple):
    seconds: float
    unmeasured: list[str]  # the parts that no run has been through yet, and that are left out


def time_left(root: Path, runs: Sequence[RunProgress]) -> TimeLeft | None:
    """The time left with as many runs side by side as now. None until a run shows its pace.

    A part that a run has not been through takes the median of the runs that are most like it.
    """
    runs = list({run.folder: run for run in runs}.values())
    timings = {run: _timings(RunFolder(root / run.folder), run) for run in runs}
    if not any({"step", "scoring"} & measured.keys() for measured in timings.values()):
        return None
    firsts = set({(run.variant, run.weights == ""): run for run in reversed(runs)}.values())

    @cache
    def typical(variant: str | None = None, first: bool | None = None) -> Timings:
        alike = (r for r in runs if variant in (None, r.variant) and first in (None, r in firsts))
        return _medians([timings[run] for run in alike])

    def expected(run: RunProgress) -> Timings:
        """Only a variant's first run compiles, both its step and its searches."""
        first = run in firsts
        known = typical() | typical(run.variant) | timings[run]
        known = {part: x for part, x in known.items() if part not in _WITH_COMPILING}
        known |= {} if first else {"compiling": 0}
        if "decoding" in known:
            known["scoring"] = known["decoding"] + first * known.get("compiling searches", 0)
        for found in (typical(None, first), typical(run.variant, first), timings[run]):
            known |= {part: found[part] for part in _WITH_COMPILING if part in found}
        return known

    seconds, unmeasured = dict.fromkeys((r.weights or r.folder for r in runs), 0.0), set()
    for run in (run for run in runs if run.has_work):
        known = expected(run)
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
        found = _from_log(read_rows(folder.metrics), not run.steps_left) if run.steps else {}
    except UNREADABLE:
        return {}
    with suppress(*UNREADABLE):
        manifest, config = folder.manifest(), folder.config()
        found["every"] = config.train.eval_every
        if "scoring_seconds" in manifest:
            found["scoring"] = manifest["scoring_seconds"]
        if "validating" in found:
            found["decoding"] = found["validating"] * _validations(config, manifest)
    return found


def _from_log(rows: list[dict[str, Any]], has_ended: bool) -> Timings:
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
        # The first validation compiles, so it says little of the next unless it is the only one.
        if later := extra[1:] or extra * has_ended:
            found["validating"] = median(later)
        found["compiling searches"] = max(0, extra[0] - found.get("validating", 0))
    if timed and timed[0]["step"] == 1:
        found["compiling"] = timed[0]["wall_seconds"] + found.get("compiling searches", 0)
    return found


def _validations(config: Config, manifest: dict[str, Any]) -> float:
    """The work of the final scoring, in validations: every split, with each beam or window."""
    sizes = {split: each["pairs"] for split, each in manifest["data"].items() if split != "train"}
    passes = config.decode.beam if describe(config).searches else len(config.data.window_lengths)
    return passes * sum(sizes.values()) / sizes["dev"]
