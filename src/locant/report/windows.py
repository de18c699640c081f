"""A language model's perplexity by window length, and by position in the window."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from locant.report.figures import UNTRAINED, Style, in_groups, line_in_band, log_axis, mark_limits
from locant.report.formats import Cell, Table
from locant.report.run import Run
from locant.report.study import Arm, Study
from locant.report.tables import SPREAD, by_arm
from locant.report.wording import listed

Points = dict[float, float]

_MOST_DOUBLINGS = 5  # of position, in the table


def length_table(study: Study) -> Table:
    arms = _arms(study)
    found = {arm: [_by_length(run, study.split) for run in arm.runs] for arm in arms}
    data = arms[0].config.data  # these arms have one signature
    advance = f"advance by {data.eval_stride:,} tokens" if data.eval_stride else "do not overlap"
    opening = f" Only a document's first {data.eval_tokens:,} are read." * bool(data.eval_tokens)
    caption = (
        f"Perplexity on the {study.split} set by the length of the window, in tokens. Lower is "
        f"better. {SPREAD} Windows {advance}, and each ends with its document.{opening}"
    )
    return _table(study, "windows", caption, {n: str(n) for n in _lengths(arms)}, found)


def position_table(study: Study) -> Table:
    arms = _arms(study)
    longest, trained = _lengths(arms)[-1], {arm.config.data.max_length for arm in arms}
    powers = [2**n for n in range((longest - 1).bit_length())]
    starts = {*powers[-_MOST_DOUBLINGS:], *trained}
    found = {arm: [_merged(run, study.split, starts) for run in arm.runs] for arm in arms}
    bands = sorted({band for runs in found.values() for run in runs for band in run})
    caption = (
        f"Perplexity on the {study.split} set by position in the longest window, counted from 1. "
        f"Lower is better. {SPREAD}"
    )
    titles = {band: "-".join(map(str, dict.fromkeys(band))) for band in bands}
    return _table(study, "positions", caption, titles, found)


def means_at_the_ends(study: Study) -> dict[str, tuple[float, float]]:
    """Each arm's mean perplexity at its training length and in its longest window.

    It is empty unless every arm was scored past its training length.
    """
    ends = {}
    for arm in _arms(study) if study.task.windows and study.runs else []:
        runs = [_by_length(run, study.split) for run in arm.runs]
        trained, longest = arm.config.data.max_length, max(runs[0])
        if longest <= trained:
            return {}
        near, far = np.mean([(run[trained], run[longest]) for run in runs], axis=0)
        ends[arm.label] = near, far
    return ends


def _table(
    study: Study, name: str, caption: str, titles: dict[Any, str], found: dict[Arm, list[Any]]
) -> Table:
    """A column for each key of `titles`, under which `found` has each run's perplexity."""

    def cells(arm: Arm) -> list[Cell]:
        runs = found.get(arm, [])
        spreads = (Cell.spread((run[key] for run in runs if key in run), ".2f") for key in titles)
        return [Cell.number(arm.config.data.max_length, "d"), *spreads]

    return by_arm(study, name, caption, ["trained at", *titles.values()], cells)


def by_length(study: Study) -> Figure:
    return _figure(study, _by_length, "window length in tokens", _lengths(_arms(study)))


def by_position(study: Study) -> Figure:
    powers = [2**n for n in range(_lengths(_arms(study))[-1].bit_length())]
    return _figure(study, _by_position, "position in the longest window, from 1", powers)


def _arms(study: Study) -> list[Arm]:
    """The arms to show. Each length stands for itself, so their longest windows may differ."""
    return study.beside_lead(study.split, same_metric=False)


def _lengths(arms: list[Arm]) -> list[int]:
    return sorted({n for arm in arms for run in arm.runs for n in run.config.data.window_lengths})


def _by_length(run: Run, split: str) -> Points:
    return {int(length): value for length, value in run.results[split]["by_length"].items()}


def _by_position(run: Run, split: str) -> Points:
    bands = (band for band in run.results[split]["by_position"] if band["tokens"])
    return {(band["first"] + band["last"]) / 2 + 1: band["perplexity"] for band in bands}


def _merged(run: Run, split: str, starts: set[int]) -> dict[tuple[int, int], float]:
    """Joins the recorded bands into wider ones, each named by its first and last position."""
    parts: list[list[dict[str, Any]]] = []
    for band in run.results[split]["by_position"]:
        if not parts or band["first"] in starts:
            parts.append([])
        parts[-1].append(band)
    merged = {}
    for bands in parts:
        tokens, perplexities = np.array([(b["tokens"], b["perplexity"]) for b in bands]).T
        nats = np.average(np.log(perplexities), weights=tokens)
        merged[bands[0]["first"] + 1, bands[-1]["last"] + 1] = float(np.exp(nats))
    return merged


def _figure(
    study: Study, points_of: Callable[[Run, str], Points], name: str, ticks: list[int]
) -> Figure:
    def draw(panels: list[Axes], arm: Arm, style: Style) -> None:
        runs = [points_of(run, study.split) for run in arm.runs]
        x = sorted(set.intersection(*map(set, runs)))
        values = np.array([[run[at] for at in x] for run in runs])
        # The mean less a deviation can fall below zero, where a log axis does not reach.
        band = values.min(axis=0), values.max(axis=0)
        line_in_band(panels[0], np.array(x), values.mean(axis=0), band, style)
        log_axis(panels[0], "y")

    arms = _arms(study)
    figure, rows = in_groups(study, arms, draw, panels=1)
    trained = sorted({arm.config.data.max_length for arm in arms})
    for (axes,) in rows:
        axes.set(xscale="log", xlabel=name, ylabel=f"{study.split} perplexity")
        axes.set_xticks(ticks, list(map(str, ticks)))
        axes.set_xticks([], minor=True)
        mark_limits(axes, trained, f"trained at {listed(map(str, trained))}")
        left, right = axes.get_xlim()
        axes.axvspan(trained[-1], right, **UNTRAINED)
        axes.set_xlim(left, right)
    return figure
