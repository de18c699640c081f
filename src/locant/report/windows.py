"""A language model's perplexity by window length, and by position in the window."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from locant.report.figures import Style, in_groups, log_axis
from locant.report.formats import Cell, Table
from locant.report.study import Arm, Run, Study
from locant.report.tables import SPREAD, by_arm
from locant.report.wording import listed

Points = dict[float, float]

_MOST_DOUBLINGS = 5  # of position, in the table


def length_table(study: Study) -> Table:
    arms = _arms(study)
    lengths = _lengths(arms)

    def cells(arm: Arm) -> list[Cell]:
        runs = [_by_length(run, study.split) for run in arm.runs] if arm in arms else []
        spreads = (Cell.spread((run[n] for run in runs if n in run), ".2f") for n in lengths)
        return [Cell.number(arm.config.data.max_length, "d"), *spreads]

    caption = (
        f"Perplexity on the {study.split} set by the length of the window, in tokens. Lower is "
        f"better. {SPREAD} Windows do not overlap, and each ends with its document."
    )
    return by_arm(study, "windows", caption, ["trained at", *map(str, lengths)], cells)


def position_table(study: Study) -> Table:
    arms = _arms(study)
    longest, trained = _lengths(arms)[-1], {arm.config.data.max_length for arm in arms}
    powers = [2**n for n in range((longest - 1).bit_length())]
    starts = {*powers[-_MOST_DOUBLINGS:], *trained}
    found = {arm: [_merged(run, study.split, starts) for run in arm.runs] for arm in arms}
    bands = sorted({band for runs in found.values() for run in runs for band in run})

    def cells(arm: Arm) -> list[Cell]:
        runs = found.get(arm, [])
        spreads = (Cell.spread((run[b] for run in runs if b in run), ".2f") for b in bands)
        return [Cell.number(arm.config.data.max_length, "d"), *spreads]

    caption = (
        f"Perplexity on the {study.split} set by position in the longest window, counted from 1. "
        f"Lower is better. {SPREAD}"
    )
    titles = ["-".join(map(str, dict.fromkeys(band))) for band in bands]
    return by_arm(study, "positions", caption, ["trained at", *titles], cells)


def by_length(study: Study) -> Figure:
    return _figure(study, _by_length, "window length in tokens", _lengths(_arms(study)))


def by_position(study: Study) -> Figure:
    powers = [2**n for n in range(_lengths(_arms(study))[-1].bit_length())]
    return _figure(study, _by_position, "position in the longest window, from 1", powers)


def _arms(study: Study) -> list[Arm]:
    """Here each length stands for itself, so the longest windows need not be equal."""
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
        panels[0].plot(x, values.mean(axis=0), markersize=4, linewidth=1.3, **style)
        # The mean less a deviation can fall below zero, where a log axis does not reach.
        band = {"color": style["color"], "alpha": 0.13, "linewidth": 0}
        panels[0].fill_between(x, values.min(axis=0), values.max(axis=0), **band)
        log_axis(panels[0], "y")

    arms = _arms(study)
    figure, rows = in_groups(study, arms, draw, panels=1)
    trained = sorted({arm.config.data.max_length for arm in arms})
    for (axes,) in rows:
        axes.set(xscale="log", xlabel=name, ylabel=f"{study.split} perplexity")
        axes.set_xticks(ticks, list(map(str, ticks)))
        axes.set_xticks([], minor=True)
        for length in trained:
            axes.axvline(length, color="0.3", linewidth=0.9)
        left, right = axes.get_xlim()
        axes.axvspan(trained[-1], right, color="0.5", alpha=0.08, linewidth=0)
        axes.set_xlim(left, right)
        axes.annotate(
            f"trained at {listed(map(str, trained))}",
            (trained[-1], 1.02),
            xycoords=("data", "axes fraction"),
            horizontalalignment="center",
            fontsize=7.5,
        )
    return figure
