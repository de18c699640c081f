"""A language model's perplexity by window length, and by position in the window."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from locant.report import figures
from locant.report.formats import Cell, Table, listed
from locant.report.rendering import Picture
from locant.report.run import Run
from locant.report.study import Study, Variant
from locant.report.tables import SPREAD, by_variant

Points = dict[float, float]

_MOST_DOUBLINGS = 5  # of position, in the table


def length_table(study: Study) -> Table:
    variants = _variants(study)
    found = {v: [run.by_window(study.split) for run in v.runs] for v in variants}
    data = variants[0].config.data  # these variants have one signature
    advance = f"advance by {data.eval_stride:,} tokens" if data.eval_stride else "do not overlap"
    caption = (
        f"{_measure(study).capitalize()} by the length of the window, in tokens. Lower is "
        f"better. {SPREAD} Windows {advance}, and each ends with its document."
    )
    if data.eval_tokens:
        caption += f" Only a document's first {data.eval_tokens:,} are read."
    return _table(study, "windows", caption, {n: str(n) for n in _lengths(variants)}, found)


def position_table(study: Study) -> Table:
    variants = _variants(study)
    longest, trained = _lengths(variants)[-1], {v.config.data.max_length for v in variants}
    powers = [2**n for n in range((longest - 1).bit_length())]
    starts = {*powers[-_MOST_DOUBLINGS:], *trained}
    found = {v: [_merged(run, study.split, starts) for run in v.runs] for v in variants}
    bands = sorted({band for runs in found.values() for run in runs for band in run})
    caption = (
        f"Perplexity on the {study.split} set by position in the longest window, counted from 1. "
        f"Lower is better. {SPREAD}"
    )
    titles = {band: "-".join(map(str, dict.fromkeys(band))) for band in bands}
    return _table(study, "positions", caption, titles, found)


def _table(
    study: Study, name: str, caption: str, titles: dict[Any, str], found: dict[Variant, list[Any]]
) -> Table:
    """A column for each key of `titles`, under which `found` has each run's score."""

    def cells(variant: Variant) -> list[Cell]:
        runs = found.get(variant, [])
        spreads = (Cell.spread((run[key] for run in runs if key in run), ".2f") for key in titles)
        return [Cell.number(variant.config.data.max_length, "d"), *spreads]

    if len(found) < len(study.scored):
        caption += " Variants that cannot be compared with the baseline are left out."
    return by_variant(study, name, caption, ["trained at", *titles.values()], cells)


def pictures(study: Study) -> Iterator[Picture]:
    lengths = _lengths(_variants(study))
    powers = [2**n for n in range(lengths[-1].bit_length())]
    reading = (
        "Lower is better. Lines are means over seeds, shaded from the lowest seed to the "
        "highest. Both axes are logarithmic, and grey is past the training length."
    )
    caption = f"{_measure(study).capitalize()} by window length. {reading}"
    figure = _figure(study, Run.by_window, "window length in tokens", lengths)
    yield Picture.of("windows", caption, figure)
    if not study.is_per_byte:  # the bytes at each position are not recorded
        caption = f"{_measure(study).capitalize()} by position in the window. {reading}"
        figure = _figure(study, _by_position, "position in the longest window, from 1", powers)
        yield Picture.of("positions", caption, figure)


def _measure(study: Study) -> str:
    return f"{study.split} {'bits per byte' if study.is_per_byte else 'perplexity'}"


def _variants(study: Study) -> list[Variant]:
    """The comparable variants. Their training lengths may differ, as each length has a column."""
    return study.comparable(study.split, any_window=True)


def _lengths(variants: list[Variant]) -> list[int]:
    return sorted({n for variant in variants for n in variant.config.data.window_lengths})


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
    def draw(panels: list[Axes], variant: Variant, style: figures.Style) -> None:
        runs = [points_of(run, study.split) for run in variant.runs]
        x = sorted(set.intersection(*map(set, runs)))
        values = np.array([[run[at] for at in x] for run in runs])
        # The mean less a deviation can fall below zero, where a log axis does not reach.
        band = values.min(axis=0), values.max(axis=0)
        figures.line_in_band(panels[0], np.array(x), values.mean(axis=0), band, style)
        figures.log_axis(panels[0], "y")

    variants = _variants(study)
    figure, rows = figures.in_rows(study, [variants], draw, panels=1)
    trained = sorted({v.config.data.max_length for v in variants})
    for (axes,) in rows:
        axes.set(xscale="log", xlabel=name, ylabel=_measure(study))
        axes.set_xticks(ticks, list(map(str, ticks)))
        axes.set_xticks([], minor=True)
        figures.draw_limits(axes, trained, f"trained at {listed(map(str, trained))}")
        left, right = axes.get_xlim()
        axes.axvspan(trained[-1], right, **figures.UNTRAINED)
        axes.set_xlim(left, right)
    return figure
