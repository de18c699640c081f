"""The scorecard's tables."""

from collections.abc import Callable
from statistics import fmean

from locant.benchmark.ranks import Standing, is_shown
from locant.benchmark.scorecard import Score, Scorecard
from locant.metrics.answers import EXACT_MATCH
from locant.report.formats import Cell, Table
from locant.report.wording import listed, span


def summary(card: Scorecard) -> Table:
    def both(score: Score) -> Cell:
        seen, unseen = float(score.seen.mean), float(score.unseen.mean)
        spec = ".0f" if score.seen.metric == EXACT_MATCH else ".1f"
        return Cell(f"{seen:{spec}} / {unseen:{spec}}", {"": unseen, " seen": seen})

    titles, rows = _by_task(card, both)
    caption = f"Test {card.scores_name} on seen / unseen lengths, as means over seeds."
    if card.averaged:
        titles.append("rank")
        for name, row in zip(card.schemes, rows, strict=True):
            row.append(_rank(card.mean[name].standing) if name in card.mean else "-")
        caption += " The rank is by the generated tasks' unseen mean, with its 95% interval."
    return Table("summary", caption, titles, rows)


def scores(card: Scorecard, kind: str) -> Table:
    caption = f"Test {card.scores_name} on {kind} lengths: mean ± standard deviation over seeds."
    return Table(kind, caption, *_by_task(card, lambda x: Cell.spread(getattr(x, kind).scores)))


def ranks(card: Scorecard) -> Table:
    caption = (
        "Ranks on unseen lengths. A 95% interval leaves out only the places of schemes that are "
        "shown to be better or worse."
    )
    return Table("ranks", caption, *_by_task(card, lambda score: _rank(score.standing)))


def differences(card: Scorecard) -> Table:
    rows: list[list[Cell | str]] = [
        [
            name,
            each.against,
            task,
            Cell.number(float(each.difference.delta), "+.1f"),
            *(Cell.number(float(end), "+.1f") for end in each.difference.interval),
            Cell.number(float(each.p), ".3f"),
            "shown" if is_shown(each) else "not shown",
        ]
        for name in card.named
        for task, column in [("mean", card.mean), *card.columns.items()]
        if name in column
        for each in column[name].standing.comparisons
    ]
    caption = (
        "Differences on unseen lengths, each with its own 95% interval. p has Holm's correction "
        "for the number of other schemes, and none for the number of tasks."
    )
    titles = ["system", "against", "task", "difference", "low", "high", "p", "verdict"]
    return Table("differences", caption, titles, rows)


def rates(card: Scorecard) -> Table:
    rows: list[list[Cell | str]] = [
        [name, *(Cell.number(x.learning_rate if x else None, "g") for x in records)]
        for name in card.schemes
        if (records := list(map(card.records[name].get, card.columns)))
    ]
    grid = listed(f"{rate:g}" for rate in card.suite.learning_rates)
    caption = f"The learning rate that dev chose from {grid}."
    return Table("tuning", caption, ["scheme", *card.columns], rows)


def cost(card: Scorecard) -> Table:
    rows: list[list[Cell | str]] = [
        [
            name,
            span(len(record.seeds) for record in records),
            span(record.parameters for record in records),
            Cell.number(1000 * fmean(record.step_seconds for record in records), ".1f"),
            listed(dict.fromkeys(record.origin["device"] for record in records)),
            "here" if name in card.trained else f"for locant {records[0].origin['locant']}",
        ]
        for name in card.schemes
        if (records := list(card.records[name].values()))
    ]
    caption = (
        "Parameters vary with a task's vocabulary. Time includes whatever else the machine was "
        "doing, and compares only between schemes that were trained on one machine in one way."
    )
    titles = ["scheme", "seeds", "parameters", "ms a step", "device", "trained"]
    return Table("cost", caption, titles, rows)


def _by_task(
    card: Scorecard, cell: Callable[[Score], Cell]
) -> tuple[list[str], list[list[Cell | str]]]:
    columns = {task.title: card.columns[task.name] for task in card.averaged}
    columns |= {"mean": card.mean} if card.averaged else {}
    columns |= {task.title: card.columns[task.name] for task in card.tasks}
    rows: list[list[Cell | str]] = [
        [card.label(name), *(cell(x[name]) if name in x else "-" for x in columns.values())]
        for name in card.schemes
    ]
    return ["scheme", *columns], rows


def _rank(standing: Standing) -> Cell:
    best, worst = standing.interval
    return Cell(
        f"{standing.rank} ({best}-{worst})", {"": standing.rank, " best": best, " worst": worst}
    )
