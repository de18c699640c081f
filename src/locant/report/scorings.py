"""The same runs on several test sets, or with other lengths or searches, side by side."""

from collections.abc import Iterator, Mapping

from locant.report import difference_tables, windows
from locant.report.formats import Cell, Table
from locant.report.study import Arm, Study
from locant.report.tables import SPREAD, by_arm
from locant.report.wording import direction

NAMES = ("test_sets", "test_set_differences", "test_set_windows")


def side_by_side(study: Study) -> Iterator[Table]:
    if not study.scorings:
        return
    main = study.split + " (planned)" * (study.split in study.scorings)
    studies = {main: study} | study.scorings

    def score(other: Study, label: str) -> Cell:
        if label not in other.samples:
            return Cell(other.seeds.get(label, "-"))
        cell = Cell.spread(other.samples[label].scores, other.metric.digits)
        if other.seeds[label] == study.seeds[label]:
            return cell
        return Cell(f"{cell.text} (seeds: {other.seeds[label]})", cell.numbers)

    def cells(arm: Arm) -> list[Cell]:
        return [score(other, arm.label) for other in studies.values()]

    titles = [f"{other.title} on {name}" for name, other in studies.items()]
    caption = f"The same runs on each test set. {SPREAD}{direction(study.metric)}"
    yield by_arm(study, NAMES[0], caption, titles, cells)
    if study.pairs:
        parts = {
            name + other.scope: difference_tables.differences(
                other.declared, other.seeds, other.measure, other.unmade(other.pairs)
            )
            for name, other in studies.items()
        }
        caption = (
            "The declared comparisons on each test set. Holm's correction is within a set, so "
            "picking the set by its verdicts raises the rate of false ones."
        )
        yield _stacked(NAMES[1], caption, parts)
    if study.task.windows:
        parts = {name: windows.length_table(other) for name, other in studies.items() if other.runs}
        caption = f"Perplexity on each test set by the length of the window. {SPREAD}"
        yield _stacked(NAMES[2], caption, parts)


def _stacked(name: str, caption: str, parts: Mapping[str, Table]) -> Table:
    """The tables' rows, one after another, under all of their titles."""
    titles = list(dict.fromkeys(title for table in parts.values() for title in table.titles))
    titles.sort(key=lambda title: int(title) if title.isdecimal() else 0)
    rows: list[list[Cell | str]] = []
    for test_set, table in parts.items():
        for row in table.rows:
            cells = dict(zip(table.titles, row, strict=True))
            rows.append([test_set, *(cells.get(title, "-") for title in titles)])
    return Table(name, caption, ["test set", *titles], rows)
