"""The scorecard's figures."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure

from locant.benchmarking.scorecard import Scorecard
from locant.benchmarking.tasks import BenchmarkTask
from locant.plugins.names import display_name
from locant.reporting.charts import Chart, Panel, Scale, Series
from locant.reporting.figures import UNSEEN
from locant.reporting.layout import Layout
from locant.reporting.rendering import Picture, wrapped
from locant.reporting.style import styles

LAYOUT = Layout.of("neurips", 9)  # a scorecard is too wide for one of two columns

_MOST_POINTS = 12
_OTHERS = {"color": "0.75", "linewidth": 0.6, "linestyle": "-", "marker": "none"}


def table_names(scorecard: Scorecard) -> dict[str, str]:
    """The display name of each scheme, and of its label, which may add a remark."""
    shown = {name: display_name(name) for name in scorecard.schemes}
    return shown | {scorecard.label(x): scorecard.label(x, shown[x]) for x in shown}


def heat_map(scorecard: Scorecard) -> Picture:
    schemes, names = scorecard.schemes, table_names(scorecard)
    columns = {task.name: scorecard.columns[task.name] for task in scorecard.averaged}
    columns["mean"] = scorecard.mean
    # The remark stays on its name's line: with two lines a row, the baselines overfill a page.
    labels = [scorecard.label(x, wrapped(names[x])) for x in schemes]
    lines = max(label.count("\n") + 1 for label in labels)
    figure = Figure((LAYOUT.width / 72, 1.0 + len(schemes) * (0.06 + 0.12 * lines)))
    panels, rows = figure.subplots(1, 2, sharey=True), []
    for axes, kind in zip(panels, ("seen", "unseen"), strict=True):
        means = np.full((len(schemes), len(columns)), np.nan)
        for i, (task, column) in enumerate(columns.items()):
            for name, score in column.items():
                if kind == "unseen" and not score.learned:
                    continue
                means[schemes.index(name), i] = mean = float(getattr(score, kind).mean)
                rows.append({"lengths": kind, "task": task, "scheme": name, "exact_match": mean})
        axes.imshow(means, cmap="Blues", vmin=0, vmax=100, aspect="auto")
        for (y, x), mean in np.ndenumerate(means):
            text, colour = "-" if np.isnan(mean) else f"{mean:.0f}", "w" if mean > 60 else "k"
            axes.text(x, y, text, color=colour, ha="center", va="center", fontsize=8)
        axes.axvline(len(columns) - 1.5, color="w", linewidth=3)
        axes.set_xticks(
            range(len(columns)), columns, rotation=35, ha="right", rotation_mode="anchor"
        )
        axes.set_title(f"{kind.capitalize()} lengths")
        axes.tick_params(length=0, labelsize=8)
        axes.spines[:].set_visible(False)
    panels[0].set_yticks(range(len(schemes)), labels)
    for name, label in zip(schemes, panels[0].get_yticklabels(), strict=True):
        label.set_fontweight("bold" if name in scorecard.named else "normal")
    caption = (
        "Test exact match, as means over seeds. The named schemes are in bold. A task that was not "
        "learned has no score on unseen lengths."
    )
    return Picture.of("heat_map", caption, figure, rows)


def ranks(scorecard: Scorecard) -> Chart:
    rankings = {name: score.ranking for name, score in scorecard.mean.items() if score.ranking}
    names = [name for name in scorecard.schemes if name in rankings]
    shown, looks = table_names(scorecard), styles({name: name for name in scorecard.schemes})
    seeds, places = [], []
    for row, name in enumerate(names):
        unseen, ranking = scorecard.mean[name].unseen, rankings[name]
        style, facts = looks[name] | {"linestyle": "none"}, {"scheme": name}
        seeds.append(Series("", style, facts, unseen.scores, np.full(unseen.seeds, row)))
        values = np.array([ranking.rank, row, *ranking.interval], float)[:, None]
        places.append(Series("", style, facts, *values))
    rows = Scale.rows([shown[scorecard.label(name)] for name in names])
    whole = tuple((rank, str(rank)) for rank in range(1, len(names) + 1))
    panels = [
        Panel("", Scale("each seed's mean on unseen lengths", include=(0, 100)), rows, seeds),
        Panel("", Scale("rank, with its 95% interval", ticks=whole), rows, places),
    ]
    caption = "The mean over tasks for each seed, and each rank with its 95% interval."
    return Chart("ranks", caption, [panels])


def by_length(scorecard: Scorecard) -> Chart:
    """A panel for each task. The named schemes have their styles, and the others are grey."""
    looks, panels = styles({name: name for name in scorecard.schemes}), []
    for task in scorecard.tasks:
        bands = [band & task.novel for band in _bands(task)]
        lengths, lines = np.array([task.lengths[band].mean() for band in bands]), []
        learned = [name for name, score in scorecard.columns[task.name].items() if score.learned]
        for name in sorted(learned, key=scorecard.named.__contains__):
            counts = scorecard.records[name][task.name].counts
            means = [task.metric.score(counts[:, band].sum(axis=1)).mean() for band in bands]
            line = Series(
                display_name(name), looks[name], {"scheme": name}, lengths, np.array(means)
            )
            is_named = name in scorecard.named
            lines.append(line if is_named else replace(line, name="Other schemes", style=_OTHERS))
        ends = (0, 100) if task.is_averaged else ()
        y = Scale(task.metric.title, include=ends, key=None if task.is_averaged else task.name)
        x = Scale("length", key=task.name)
        if task.documents is not None:  # a few windows, which usually double
            x = Scale("window", "log", tuple((n, f"{n:,.0f}") for n in lengths), key=task.name)
        panels.append(Panel(task.title, x, y, lines, shaded=_unseen_ranges(task)))
    caption = f"Test {scorecard.scores_name} by length, as means over seeds."
    if not all(x.learned for column in scorecard.columns.values() for x in column.values()):
        caption += " A scheme is left out where it did not learn the task."
    return Chart("length", caption, [panels], UNSEEN)


def _unseen_ranges(task: BenchmarkTask) -> list[tuple[float, float]]:
    lengths, first = np.unique(task.lengths, return_index=True)
    edges = [-np.inf, *(lengths[1:] + lengths[:-1]) / 2, np.inf]
    changes = [0, *np.flatnonzero(np.diff(task.unseen[first])) + 1, len(lengths)]
    return [(edges[a], edges[b]) for a, b in pairwise(changes) if task.unseen[first[a]]]


def _bands(task: BenchmarkTask) -> list[np.ndarray]:
    """The examples of neighbouring lengths, so that a point rests on enough of them."""
    bands = []
    for among in (~task.unseen, task.unseen):
        lengths = np.unique(task.lengths[among])
        parts = np.array_split(lengths, min(len(lengths), _MOST_POINTS))
        bands += [np.isin(task.lengths, part) for part in parts]
    return sorted(bands, key=lambda band: task.lengths[band].mean())
