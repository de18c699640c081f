"""A scorecard's report: its tables, and the files that are written."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

from locant.benchmarking import figures
from locant.benchmarking.ranking import Ranking, is_shown
from locant.benchmarking.records import Record
from locant.benchmarking.scorecard import LEARNED, Score, Scorecard, best_first
from locant.benchmarking.tasks import BenchmarkTask
from locant.metrics.answers import EXACT_MATCH
from locant.reporting import drawing
from locant.reporting.differences import interval_format, p_cell
from locant.reporting.files import Report
from locant.reporting.formats import Cell, Row, Table, listed, span
from locant.reporting.latex_tables import Typesetting
from locant.reporting.rendering import Picture, house_style
from locant.reporting.tables import SPREAD
from locant.statistics.comparison import Comparison

_NOT_LEARNED = Cell("not learned", {"": None})


def write_scorecard(scorecard: Scorecard, path: Path) -> str:
    """Writes the files, and returns the scorecard's short form for a terminal."""
    builders = summary, _ranks, _differences, _steps, _rates, _cost, _recipes
    tables = [_scores(scorecard, kind) for kind in ("seen", "unseen")]
    tables += [build(scorecard) for build in builders]
    tables += [by_multiple(scorecard, task) for task in scorecard.tasks]
    with house_style(scorecard.records):
        pictures = {picture.name: picture for picture in _pictures(scorecard)}
    report = Report(
        scorecard.title,
        scorecard.findings(),
        f"{scorecard.title}.",
        scorecard.notes(),
        {table.name: table for table in tables if table.rows},
        pictures,
        {"scorecard.json": json.dumps(scorecard.to_json(), indent=2)},
        Typesetting(figures.LAYOUT, figures.table_names(scorecard)),
    )
    page = report.write(path, "benchmark.html", tasks=list(scorecard.columns))
    has_only_windows = all(task.documents is not None for task in scorecard.tasks)
    shown = [f"{x}_by_length" for x in scorecard.columns] if has_only_windows else ["summary"]
    captions = [report.tables[name].caption for name in shown if name in report.tables]
    return report.summary(shown, [*captions, report.conditions], page)


def summary(scorecard: Scorecard) -> Table:
    def both(score: Score) -> Cell:
        seen, unseen = float(score.seen.mean), float(score.unseen.mean)
        spec = ".0f" if score.seen.metric == EXACT_MATCH else f".{score.decimals}f"
        if not score.learned:
            return Cell(f"{seen:{spec}} / -", {"": None, " seen": seen})
        return Cell(f"{seen:{spec}} / {unseen:{spec}}", {"": unseen, " seen": seen})

    titles, rows = _by_task(scorecard, both)
    caption = f"Test {scorecard.scores_name} on seen / unseen lengths, as means over seeds."
    if scorecard.averaged:
        titles.append("rank")
        for name, row in zip(scorecard.schemes, rows, strict=True):
            row.append(_rank(scorecard.mean[name].ranking) if name in scorecard.mean else "-")
        caption += (
            " The rank is by the generated tasks' unseen mean, with its 95% interval. A task that "
            f"stays under {LEARNED} on seen lengths is not learned, and has no unseen score."
        )
    return Table("summary", caption, titles, rows)


def by_multiple(scorecard: Scorecard, task: BenchmarkTask) -> Table:
    """One task's scores at multiples of its training length, best first, and the ranks."""
    column, records = scorecard.columns[task.name], []
    for name in best_first(column):
        score, record = column[name], {"scheme": Cell(scorecard.label(name))}
        for multiple, sample in scorecard.by_multiple(name, task).items():
            title = f"{multiple:g}\N{MULTIPLICATION SIGN}"
            scores = sample.scores if score.learned or multiple == 1 else ()
            record[title] = Cell.spread(scores, f".{task.decimals}f")
        if score.seen_ranking:
            record["seen rank"] = _rank(score.seen_ranking)
        records.append(record | {"unseen rank": _rank(score.ranking)})
    caption = (
        f"Test {task.metric.title} on {task.name}, at lengths up to each multiple of the training "
        f"length, {task.lengths[~task.unseen].max()}. {SPREAD} Ranks have their 95% intervals."
    )
    rows = [list(record.values()) for record in records]
    return Table(f"{task.name}_by_length", caption, list(records[0]) if records else [], rows)


def _scores(scorecard: Scorecard, kind: str) -> Table:
    def spread(score: Score) -> Cell:
        if kind == "unseen" and not score.learned:
            return _NOT_LEARNED
        return Cell.spread(getattr(score, kind).scores, f".{score.decimals}f")

    titles, rows = _by_task(scorecard, spread)
    return Table(kind, f"Test {scorecard.scores_name} on {kind} lengths. {SPREAD}", titles, rows)


def _ranks(scorecard: Scorecard) -> Table:
    caption = (
        "Ranks on unseen lengths. A 95% interval leaves out only the ranks of schemes that are "
        "shown to be better or worse."
    )
    return Table("ranks", caption, *_by_task(scorecard, lambda score: _rank(score.ranking)))


def _differences(scorecard: Scorecard) -> Table:
    rows: list[Row] = [
        [name, each.against, title, *_test(each, score.decimals)]
        for name in scorecard.named
        for task, column in [("mean", scorecard.mean), *scorecard.columns.items()]
        if (score := column.get(name))
        for title, ranking in {task: score.ranking, f"{task}, seen": score.seen_ranking}.items()
        if ranking
        for each in ranking.comparisons
    ]
    caption = (
        "Differences by Welch's test, on unseen lengths unless stated. p has Holm's correction for "
        "the number of other schemes, and none for the number of tasks. The 95% intervals have the "
        "same correction, so one misses zero if, and only if, the difference is shown."
    )
    titles = ["system", "against", "task", "difference", "low", "high", "p", "verdict"]
    return Table("differences", caption, titles, rows, sections=["task"])


def _test(comparison: Comparison, decimals: int) -> Row:
    """The difference, its interval, p and the verdict. One seed gives no test of a scheme."""
    test: Row = ["-", "-", "-"]
    if comparison.difference.covers_seeds:
        spec = interval_format(comparison, decimals)
        ends = (Cell.number(float(x), spec) for x in comparison.interval)
        test = [*ends, p_cell(float(comparison.p))]
    delta = Cell.number(float(comparison.difference.delta), f"+.{decimals}f")
    return [delta, *test, "shown" if is_shown(comparison) else "not shown"]


def _steps(scorecard: Scorecard) -> Table:
    tasks = [task.name for task in scorecard.averaged if task.config.train.decay_at_exact_match]
    rows = _by_record(scorecard, tasks, lambda x: span(x.steps) if x.steps else "-")
    caption = (
        "The steps that the seeds took. A run ends sooner if it learns the seen lengths sooner."
    )
    return Table("steps", caption, ["scheme", *tasks], rows)


def _rates(scorecard: Scorecard) -> Table:
    tuned = [task.name for task in scorecard.tasks if task.protocol.learning_rates]
    rows = _by_record(scorecard, tuned, lambda x: Cell.number(x.learning_rate, "g"))
    grid = sorted({rate for task in scorecard.tasks for rate in task.protocol.learning_rates})
    caption = f"The learning rate that dev chose from {', '.join(f'{rate:g}' for rate in grid)}."
    return Table("tuning", caption, ["scheme", *tuned], rows)


def _cost(scorecard: Scorecard) -> Table:
    rows: list[Row] = []
    for name in scorecard.schemes:
        if not (records := list(scorecard.records[name].values())):
            continue
        is_here = name in scorecard.trained
        ratios = [record.flops_ratio for record in records if record.flops_ratio]
        milliseconds = 1000 * fmean(record.step_seconds for record in records)
        rows.append(
            [
                name,
                span(len(record.seeds) for record in records),
                span(record.parameters for record in records),
                Cell.number(fmean(ratios) if len(ratios) == len(records) else None),
                Cell.number(milliseconds if is_here else None, ".1f"),
                listed(dict.fromkeys(record.origin["device"] for record in records)),
                "here" if is_here else f"for locant {records[0].origin['locant']}",
            ]
        )
    caption = (
        "Parameters vary with a task's vocabulary. FLOPs are those of a step, as a ratio to the "
        "same model with no scheme. Time includes whatever else the machine was doing, and is "
        "left out for records, which come from other machines."
    )
    titles = ["scheme", "seeds", "parameters", "FLOPs", "ms a step", "device", "trained"]
    return Table("cost", caption, titles, rows)


def _by_task(
    scorecard: Scorecard, cell: Callable[[Score], Cell]
) -> tuple[list[str], list[list[Cell | str]]]:
    columns = {task.title: scorecard.columns[task.name] for task in scorecard.averaged}
    columns |= {"mean": scorecard.mean} if scorecard.averaged else {}
    columns |= {task.title: scorecard.columns[task.name] for task in scorecard.tasks}
    rows: list[list[Cell | str]] = [
        [scorecard.label(name), *(cell(x[name]) if name in x else "-" for x in columns.values())]
        for name in scorecard.schemes
    ]
    return ["scheme", *columns], rows


def _by_record(
    scorecard: Scorecard, tasks: Sequence[str], cell: Callable[[Record], Cell | str]
) -> list[Row]:
    """A row for each scheme that has a record on one of the tasks."""
    return [
        [name, *(cell(x) if x else "-" for x in records)]
        for name in scorecard.schemes
        if any(records := list(map(scorecard.records[name].get, tasks)))
    ]


def _rank(ranking: Ranking | None) -> Cell:
    if not ranking:
        return _NOT_LEARNED
    rank, (best, worst) = ranking.rank, ranking.interval
    return Cell(f"{rank} ({best}-{worst})", {"": rank, " best": best, " worst": worst})


def _recipes(scorecard: Scorecard) -> Table:
    sizes = {"depth": "model.decoder_layers", "width": "model.d_model"}
    sizes |= {"most steps": "train.steps", "tokens a step": "train.batch_tokens"}
    rows: list[Row] = [
        [
            task.name,
            span(task.lengths[~task.unseen]),
            span(task.lengths[task.unseen]),
            f"{(~task.unseen).sum():,} + {task.unseen.sum():,}",
            *(Cell.number(task.config.value(key), ",") for key in sizes.values()),
            task.recipe,
        ]
        for task in scorecard.tasks
    ]
    caption = (
        "Scores are comparable where the recipe's hash is the same. The models are small, so the "
        "ranks need not hold at scale, nor those of generated tasks for natural language."
    )
    titles = ["task", "seen", "unseen", "test examples", *sizes, "recipe"]
    return Table("tasks", caption, titles, rows)


def _pictures(scorecard: Scorecard) -> Iterator[Picture]:
    if scorecard.averaged:
        yield figures.heat_map(scorecard)
    yield drawing.picture(figures.by_length(scorecard), figures.LAYOUT)
    if sum(score.learned for score in scorecard.mean.values()) > 1:
        yield drawing.picture(figures.ranks(scorecard), figures.LAYOUT)
