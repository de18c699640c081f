"""Writes a report: its rows as CSV, report.html, and its tables and figures as files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from locant.data.lengths import CONCATENATED
from locant.errors import InputError
from locant.report import difference_tables, figures, published, scorings, tables, windows
from locant.report.answer import answer
from locant.report.caveats import caveats
from locant.report.drawing import Picture, house_style
from locant.report.formats import Table, one_line, spreadsheet
from locant.report.lengths import ByLength
from locant.report.methods import afterwards, budget, methods
from locant.report.page import write_page
from locant.report.run import source_lengths
from locant.report.run_rows import curve_rows, result_rows
from locant.report.selection import Choices, select
from locant.report.study import Study
from locant.report.suite import SuiteScores
from locant.report.wording import plural, seed_caveats
from locant.runs.sweep import SweepFolder
from locant.system.files import write_bytes
from locant.tasks.registry import TASKS

EFFECTS = (0.5, 1.0, 2.0)
_SUITES = [task.suite.name for task in TASKS.values() if task.suite]
_IN_SHORT = ("scores", *_SUITES, "windows", "published", "differences", "test_sets")
_SAMPLE_QUANTILES = (0.1, 0.4, 0.7, 0.9, 0.99)
# Every name that a table or a figure can have, so that one which no longer applies is removed.
_NAMES = {"scores", "seeds", "differences", "power", "exploratory", "tuning", "curves", "cost"}
_NAMES |= {"configs", "published", *_SUITES, *scorings.NAMES, "windows", "positions"} | {
    name + part for name in ("length", "concatenated") for part in ("", "_ratio", "_differences")
}


def write_report(
    folders: str | Path | Sequence[str | Path],
    effects: tuple[float, ...] = EFFECTS,
    choices: Choices | None = None,
    output: str | Path | None = None,
) -> str:
    """Writes the report from the saved files alone, and returns its short form for a terminal.

    It goes to `output`, or else into the first sweep's folder.
    """
    paths = [folders] if isinstance(folders, str | Path) else folders
    if output is None:
        with SweepFolder.open(paths[0]).lock():
            study = Study(select(paths, choices))
            return _write(study, study.selection.folder.path, effects)
    study, target = Study(select(paths, choices)), SweepFolder(output)
    is_ours = target.path.resolve() in {Path(path).expanduser().resolve() for path in paths}
    if target.path.is_file() or (target.exists() and not is_ours):
        what = "another sweep" if target.exists() else "a file"
        raise InputError(f"{output} is {what}. Choose another --output.")
    with target.lock():
        return _write(study, target.path, effects)


def _write(study: Study, path: Path, effects: tuple[float, ...]) -> str:
    if study.choices.bands and not study.task.has_lengths:
        raise InputError(f"--bands cuts by source length, which task={study.task.name} lacks.")
    write_bytes(path / "results.csv", spreadsheet(result_rows(study.selection)).encode())
    write_bytes(path / "curves.csv", spreadsheet(curve_rows(study.selection)).encode())
    splits = [study.split, CONCATENATED] if study.runs and study.task.has_lengths else []
    lengths = [ByLength.of(study, split) for split in splits if study.beside_lead(split)]
    suite = SuiteScores(study, study.task.suite) if study.task.suite and study.spans_suite else None
    all_tables = {table.name: table for table in _tables(study, suite, lengths, effects)}
    with house_style(study.arms):
        pictures = {picture.name: picture for picture in _pictures(study, lengths)}
    _write_files(study, path, all_tables, pictures)

    (headline, more), notes = answer(study, suite), caveats(study)
    question = study.manifest["question"] or study.selection.folder.path.resolve().name
    write_page(
        path / "report.html",
        title="Scaled down: " * study.manifest["scaled_down"] + question,
        finding=headline,
        qualifications=more,
        caveats=notes,
        tables=all_tables,
        suites=_SUITES,
        pictures=pictures,
        samples=_samples(study) if study.runs else [],
        outputs=plural(study.task.output),
        methods=methods(study) if study.runs else "",
    )
    short = [all_tables[name] for name in _IN_SHORT if name in all_tables]
    paragraphs = [one_line(f"{headline} {more}".strip())] + [table.text() for table in short]
    if study.runs:
        captions = [table.caption for table in short if table.name in ("scores", *_SUITES)]
        notes = [*notes, *captions, *_signatures(study)]
    paragraphs.append("\n".join(f"- {one_line(note)}" for note in notes))
    return "\n\n".join([*paragraphs, f"Report: {path / 'report.html'}"])


def _signatures(study: Study) -> Iterator[str]:
    for group in study.groups:
        run = study.lead_of(group).runs[0]
        metric, signature = run.metric, run.results[study.split]["signature"]
        if study.task.translates:  # which records the signatures of only some of its metrics
            signature = metric.signature(run.references(study.split))
        yield f"{metric.title} {signature}"


def _tables(
    study: Study, suite: SuiteScores | None, lengths: list[ByLength], effects: tuple[float, ...]
) -> Iterator[Table]:
    yield tables.scores(study, ByLength.of(study, study.split, fine=False) if lengths else None)
    yield from (tables.seeds(study), tables.cost(study), tables.configs(study))
    if suite:
        yield suite.table()
    if study.task.windows and study.runs:
        yield from (windows.length_table(study), windows.position_table(study))
    if "published" in study.manifest:
        yield published.table(study)
    seeds, measure = study.seeds, study.measure + study.scope
    if study.pairs:
        unmade = study.unmade(study.pairs)
        yield difference_tables.differences(study.declared, seeds, measure, unmade)
        yield difference_tables.power(study.declared, seeds, measure, effects, unmade)
    if study.other_pairs:
        unmade = study.unmade(study.other_pairs)
        yield difference_tables.exploratory(study.exploratory, seeds, measure, unmade)
    yield from scorings.side_by_side(study)
    for each in lengths:
        yield from (table for table in tables.by_length(study, each) if table.rows)
    if "tuning" in study.manifest:
        yield tables.tuning(study)


def _pictures(study: Study, lengths: list[ByLength]) -> Iterator[Picture]:
    if not study.runs:
        return
    spread = "Lines are means over seeds, shaded to one standard deviation."
    caption = (
        f"Each run's {study.measure}{study.scope}, and the declared differences with their "
        "verdicts after Holm's correction."
    )
    caption += " The margin is shaded." * bool(study.margin)
    yield Picture.of("differences", caption, figures.differences(study))
    for each in lengths:
        name, sentences = tables.names_for(each.split)
        caption = (
            f"{study.metric.title} and length ratio by source length, on {sentences}. {spread}"
        )
        yield Picture.of(name, caption, figures.by_length(study, each))
    if study.task.windows:
        reading = (
            "Lower is better. Lines are means over seeds, shaded from the lowest seed to the "
            "highest. Both axes are logarithmic, and grey is past the training length."
        )
        caption = f"Perplexity on the {study.split} set by window length. {reading}"
        yield Picture.of("windows", caption, windows.by_length(study))
        caption = f"Perplexity on the {study.split} set by position in the window. {reading}"
        yield Picture.of("positions", caption, windows.by_position(study))
    if any(run.log for run in study.runs):
        caption = f"Learning curves, up to the end of each variant's shortest run. {spread}"
        yield Picture.of("curves", caption, figures.learning_curves(study))
        caption = (
            f"The dev curve against what training cost. {spread} Time includes whatever else the "
            "machine was doing."
        )
        yield Picture.of("cost", caption, figures.cost_curves(study))


def _samples(study: Study) -> list[list[tuple[str, str]]]:
    """Some examples, picked by length alone, with the outputs of each arm's first seed."""
    if not study.task.sample:
        return []
    split, lead = study.split, study.lead.runs[0]
    sources, references = lead.text(split, "source"), lead.text(split, "reference")
    by_length = np.argsort(source_lengths(sources, [lead]), kind="stable")
    lines = dict.fromkeys(by_length[int(q * len(by_length))] for q in _SAMPLE_QUANTILES)
    arms = [arm for arm in study.scored if not arm.runs[0].mismatch(lead, split, same_metric=False)]
    return [
        study.task.sample(sources[line], references[line])
        + [(arm.label, arm.runs[0].text(split, "hypothesis")[line]) for arm in arms]
        for line in lines
    ]


def _write_files(
    study: Study, path: Path, all_tables: dict[str, Table], pictures: dict[str, Picture]
) -> None:
    # A table's file travels without the page, and so carries its own conditions.
    facts = [budget(study), *seed_caveats(study.samples), *afterwards(study)] if study.runs else []
    conditions = " ".join(facts)
    contents: dict[str, bytes] = {}
    for name, table in all_tables.items():
        forms = {
            "md": table.markdown(conditions),
            "csv": table.csv(),
            "tex": table.latex(conditions, study.choices.latex),
        }
        contents |= {f"tables/{name}.{kind}": text.encode() for kind, text in forms.items()}
    for picture in pictures.values():
        contents |= picture.files()
    for folder, kinds in {"tables": ("md", "csv", "tex"), "figures": ("png", "pdf")}.items():
        (path / folder).mkdir(exist_ok=True)
        for name in (f"{folder}/{name}.{kind}" for name in _NAMES for kind in kinds):
            if name in contents:
                write_bytes(path / name, contents[name])
            else:
                (path / name).unlink(missing_ok=True)
