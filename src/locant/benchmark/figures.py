"""The scorecard's figures."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from locant.benchmark.scorecard import Scorecard
from locant.benchmark.suite import BenchmarkTask
from locant.report.figures import most_lines, name_rows, wrapped
from locant.report.rendering import LINES, WIDTH

_PANELS_A_ROW, _MOST_POINTS = 3, 12
_OTHERS = {"color": "0.75", "linewidth": 0.7}


def heat_map(scorecard: Scorecard) -> Figure:
    titles = [*(task.name for task in scorecard.averaged), "mean"]
    columns = [*(scorecard.columns[task.name] for task in scorecard.averaged), scorecard.mean]
    figure = Figure((WIDTH, 1.1 + _height(scorecard, scorecard.schemes)))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, kind in zip(panels, ("seen", "unseen"), strict=True):
        means = np.full((len(scorecard.schemes), len(columns)), np.nan)
        for i, column in enumerate(columns):
            for name, score in column.items():
                means[scorecard.schemes.index(name), i] = getattr(score, kind).mean
        axes.imshow(means, cmap="Blues", vmin=0, vmax=100, aspect="auto")
        for (y, x), mean in np.ndenumerate(means):
            text, colour = "-" if np.isnan(mean) else f"{mean:.0f}", "w" if mean > 60 else "k"
            axes.text(x, y, text, color=colour, ha="center", va="center", fontsize=8)
        axes.axvline(len(columns) - 1.5, color="w", linewidth=3)
        axes.set_xticks(range(len(titles)), titles, rotation=35, ha="right", rotation_mode="anchor")
        axes.set_title(f"{kind} lengths")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    _name_rows(panels[0], scorecard, scorecard.schemes)
    panels[0].grid(False)
    return figure


def ranks(scorecard: Scorecard) -> Figure:
    names = [name for name in scorecard.schemes if name in scorecard.mean]
    figure = Figure((WIDTH, 0.7 + _height(scorecard, names)))
    left, right = figure.subplots(1, 2, sharey=True)
    for row, name in enumerate(names):
        _, unseen, ranking = scorecard.mean[name]
        colour = LINES[1]["color"] if name in scorecard.named else "0.4"
        left.plot(unseen.scores, [row] * unseen.seeds, "o", color=colour, markersize=4, alpha=0.6)
        right.plot(ranking.interval, [row, row], color=colour)
        right.plot(ranking.rank, row, "o", color=colour)
    left.set(xlabel="each seed's mean on unseen lengths", xlim=(-3, 103))
    right.set(xlabel="rank, with its 95% interval", xlim=(0.5, len(names) + 0.5))
    right.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for axes in (right, left):
        _name_rows(axes, scorecard, names)
    return figure


def by_length(scorecard: Scorecard) -> Figure:
    """A panel for each task. The first named schemes have styles, and the others are grey."""
    styles = dict(zip(scorecard.named, [*LINES[1:], LINES[0]], strict=False))
    across = min(len(scorecard.tasks), _PANELS_A_ROW)
    down = math.ceil(len(scorecard.tasks) / across)
    figure = Figure((WIDTH, 0.6 + 1.9 * down))
    panels = list(figure.subplots(down, across, squeeze=False).flat)
    for axes, task in zip(panels, scorecard.tasks, strict=False):
        bands = [band & task.novel for band in _bands(task)]
        lengths = [task.lengths[band].mean() for band in bands]
        for name in sorted(scorecard.columns[task.name], key=styles.__contains__):
            counts = scorecard.records[name][task.name].counts
            means = [task.metric.score(counts[:, band].sum(axis=1)).mean() for band in bands]
            axes.plot(lengths, means, markersize=3, **styles.get(name, _OTHERS))
        _shade_unseen(axes, task)
        axes.set(title=task.title, ylim=(-4, 104) if task.is_averaged else None)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    for axes in panels[len(scorecard.tasks) :]:
        axes.remove()
    figure.supxlabel("length", fontsize=9)
    figure.supylabel(scorecard.scores_name, fontsize=9)
    legend = {wrapped(name): style for name, style in styles.items()}
    legend |= {"other schemes": _OTHERS} if len(scorecard.records) > len(styles) else {}
    handles = [Line2D([], [], markersize=4, **style) for style in legend.values()]
    figure.legend(handles, list(legend), loc="outside upper center", ncols=3, handlelength=3.2)
    return figure


def _shade_unseen(axes: Axes, task: BenchmarkTask) -> None:
    lengths, first = np.unique(task.lengths, return_index=True)
    edges = [lengths[0] - 0.5, *(lengths[1:] + lengths[:-1]) / 2, lengths[-1] + 0.5]
    for i in np.flatnonzero(task.unseen[first]):
        axes.axvspan(edges[i], edges[i + 1], color="0.94", zorder=0)


def _bands(task: BenchmarkTask) -> list[np.ndarray]:
    """The examples of neighbouring lengths, so that a point rests on enough of them."""
    bands = []
    for among in (~task.unseen, task.unseen):
        lengths = np.unique(task.lengths[among])
        parts = np.array_split(lengths, min(len(lengths), _MOST_POINTS))
        bands += [np.isin(task.lengths, part) for part in parts]
    return sorted(bands, key=lambda band: task.lengths[band].mean())


def _name_rows(axes: Axes, scorecard: Scorecard, names: Sequence[str]) -> None:
    name_rows(axes, [wrapped(scorecard.label(name)) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    for name, label in zip(names, axes.get_yticklabels(), strict=False):
        label.set_fontweight("bold" if name in scorecard.named else "normal")


def _height(scorecard: Scorecard, names: Sequence[str]) -> float:
    lines = most_lines([wrapped(scorecard.label(name)) for name in names])
    return len(names) * (0.12 + 0.13 * lines)
