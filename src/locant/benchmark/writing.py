"""Writes a scorecard: report.html, scorecard.json, and its tables and figures as files."""

from collections.abc import Iterator
from pathlib import Path

from locant.benchmark import figures, tables
from locant.benchmark.scorecard import Scorecard
from locant.report.drawing import Picture, house_style
from locant.report.formats import Cell, Table, one_line
from locant.report.page import write_page
from locant.report.wording import span
from locant.system.files import remove, write_bytes, write_json


def write_scorecard(card: Scorecard, path: Path) -> str:
    """Writes the files, and returns the scorecard's short form for a terminal."""
    all_tables = {table.name: table for table in _tables(card) if table.rows}
    with house_style(card.records):
        pictures = {picture.name: picture for picture in _pictures(card)}
    contents: dict[str, bytes] = {}
    conditions = f"{card.title}."
    for name, table in all_tables.items():
        forms = {
            "md": table.markdown(conditions),
            "csv": table.csv(),
            "tex": table.latex(conditions),
        }
        contents |= {f"tables/{name}.{kind}": text.encode() for kind, text in forms.items()}
    for picture in pictures.values():
        contents |= picture.files()
    for name in ("tables/differences", "figures/ranks", "figures/heat_map"):  # not always made
        for earlier in path.glob(f"{name}.*"):
            remove(earlier)
    for name, content in contents.items():
        (path / name).parent.mkdir(exist_ok=True)
        write_bytes(path / name, content)
    write_json(path / "scorecard.json", card.to_json())
    write_page(
        path / "report.html",
        template="benchmark.html",
        title=card.title,
        findings=card.findings(),
        notes=card.notes(),
        tables=all_tables,
        pictures=pictures,
        tasks=list(card.columns),
    )
    summary = all_tables["summary"]
    notes = [*card.notes(), summary.caption, conditions]
    paragraphs = [
        "\n".join(map(one_line, card.findings())),
        summary.text(),
        "\n".join(f"- {one_line(note)}" for note in notes),
        f"Report: {path / 'report.html'}",
    ]
    return "\n\n".join(filter(None, paragraphs))


def _tables(card: Scorecard) -> Iterator[Table]:
    yield from (tables.scores(card, kind) for kind in ("seen", "unseen"))
    for table in (tables.summary, tables.ranks, tables.differences, tables.rates, tables.cost):
        yield table(card)
    yield _recipes(card)


def _recipes(card: Scorecard) -> Table:
    rows: list[list[Cell | str]] = [
        [
            task.name,
            span(task.lengths[~task.unseen]),
            span(task.lengths[task.unseen]),
            f"{(~task.unseen).sum():,} + {task.unseen.sum():,}",
            Cell.number(task.config.model.decoder_layers, ","),
            Cell.number(task.config.model.d_model, ","),
            Cell.number(task.config.train.steps, ","),
            Cell.number(task.config.train.batch_tokens, ","),
            task.recipe,
        ]
        for task in card.tasks
    ]
    caption = (
        "Scores are comparable where the recipe's hash is the same. The models are small, so the "
        "ranks need not hold at scale, nor those of generated tasks for natural language."
    )
    titles = ["task", "seen", "unseen", "test examples", "depth", "width", "steps"]
    titles += ["slots a step", "recipe"]
    return Table("tasks", caption, titles, rows)


def _pictures(card: Scorecard) -> Iterator[Picture]:
    if card.averaged:
        caption = "Test exact match, as means over seeds. The named schemes are in bold."
        yield Picture.of("heat_map", caption, figures.heat_map(card))
    caption = f"Test {card.scores_name} by length, as means over seeds. Unseen lengths are grey."
    yield Picture.of("length", caption, figures.by_length(card))
    if len(card.mean) > 1:
        caption = "The mean over tasks for each seed, and the ranks that the noise leaves open."
        yield Picture.of("ranks", caption, figures.ranks(card))
