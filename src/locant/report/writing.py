"""Writes a sweep's report: results.csv, report.html, and its tables and figures as files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from locant.data.concatenation import CONCATENATED
from locant.files import write_bytes
from locant.report import difference_tables, figures, published, tables, windows
from locant.report.caveats import caveats
from locant.report.drawing import Picture, house_style
from locant.report.extracts import extracts_of
from locant.report.formats import Table, one_line, spreadsheet
from locant.report.lengths import ByLength, source_lengths
from locant.report.methods import budget, methods
from locant.report.page import write_page
from locant.report.run_rows import row_of
from locant.report.study import Study
from locant.report.suite import SuiteScores
from locant.report.wording import direction, finding, listed, plural, seed_caveats
from locant.runs.sweep import SweepFolder
from locant.tasks.registry import TASKS

EFFECTS = (0.5, 1.0, 2.0)
_SUITES = [task.suite.name for task in TASKS.values() if task.suite]
_IN_SHORT = ("scores", *_SUITES, "windows", "published", "differences")
_SAMPLE_QUANTILES = (0.1, 0.4, 0.7, 0.9, 0.99)
# Every name that a table or a figure can have, so that one which no longer applies is removed.
_NAMES = {"scores", "seeds", "differences", "power", "exploratory", "tuning", "curves", "cost"}
_NAMES |= {"configs", "published", *_SUITES, "windows", "positions"} | {
    name + part for name in ("length", "concatenated") for part in ("", "_ratio", "_differences")
}


def write_report(folder: str | Path, effects: tuple[float, ...] = EFFECTS) -> str:
    """Writes the report from the saved files alone, and returns its short form for a terminal."""
    with SweepFolder.open(folder).lock():
        study = Study(folder)
        path = study.folder.path
        write_bytes(path / "results.csv", spreadsheet(list(map(row_of, study.outcomes))).encode())
        splits = [study.split, CONCATENATED] if study.runs and study.task.translates else []
        lengths = [ByLength.of(study, split) for split in splits if study.beside_lead(split)]
        suite = (
            SuiteScores(study, study.task.suite) if study.task.suite and study.spans_suite else None
        )
        all_tables = {table.name: table for table in _tables(study, suite, lengths, effects)}
        with house_style(study.arms):
            pictures = {picture.name: picture for picture in _pictures(study, lengths)}
        # A table's file travels without the page, and so carries its own conditions.
        conditions = " ".join([budget(study), *seed_caveats(study.samples)]) if study.runs else ""
        _write_files(path, all_tables, pictures, conditions)

        headline = _headline(study, suite)
        notes, question = caveats(study), study.manifest["question"] or path.resolve().name
        write_page(
            path / "report.html",
            title="Scaled down: " * study.manifest["scaled_down"] + question,
            finding=headline,
            caveats=notes,
            tables=all_tables,
            suites=_SUITES,
            pictures=pictures,
            samples=_samples(study) if study.runs else [],
            outputs=plural(study.task.output),
            methods=methods(study) if study.runs else "",
        )
    short = [all_tables[name] for name in _IN_SHORT if name in all_tables]
    paragraphs = [table.text() for table in short] + [one_line(headline)]
    if study.runs:
        captions = [table.caption for table in short if table.name in ("scores", *_SUITES)]
        notes = [*notes, *captions, *_signatures(study)]
    paragraphs.append("\n".join(f"- {one_line(note)}" for note in notes))
    return "\n\n".join([*paragraphs, f"Report: {path / 'report.html'}"])


def _headline(study: Study, suite: SuiteScores | None) -> str:
    sentences = [suite.finding()] if suite else []
    alone = not (study.pairs or suite or study.task.translates)
    if study.runs and (alone or extracts_of(study)):
        sentences.append(_means(study))
    if study.pairs or not sentences:
        sentences.append(finding(study.declared, f"{study.split} "))
    return " ".join([*sentences, budget(study)] if study.runs else sentences)


def _means(study: Study) -> str:
    """The mean scores, for a study with nothing to compare, or with extracts to set beside."""
    metric, arms = study.metric, study.beside_lead(study.split)
    means = (f"{study.samples[a.label].scores.mean():{metric.digits}} for {a.label}" for a in arms)
    text = f"Mean {study.split} {metric.title} is {listed(means)}.{direction(metric)}"
    extracts = [each for each in extracts_of(study) if study.lead.label in each.beside]
    if bars := [f"{each.score:{metric.digits}} for the {each.name}" for each in extracts]:
        text += f" With no training it is {listed(bars)}."
    return text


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
    if study.pairs:
        unmade = study.unmade(study.pairs)
        yield difference_tables.differences(study.declared, study.seeds, study.measure, unmade)
        yield difference_tables.power(study.declared, study.seeds, study.measure, effects, unmade)
    if study.other_pairs:
        unmade = study.unmade(study.other_pairs)
        yield difference_tables.exploratory(study.exploratory, study.seeds, study.measure, unmade)
    for each in lengths:
        yield from (table for table in tables.by_length(study, each) if table.rows)
    if "tuning" in study.manifest:
        yield tables.tuning(study)


def _pictures(study: Study, lengths: list[ByLength]) -> Iterator[Picture]:
    if not study.runs:
        return
    spread = "Lines are means over seeds, shaded to one standard deviation."
    yield Picture.of(
        "differences",
        f"Each run's {study.measure}, and the declared differences. A point is filled if the "
        "difference is shown after Holm's correction.",
        figures.differences(study),
    )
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
    yield Picture.of(
        "curves",
        f"Learning curves, up to the end of each variant's shortest run. {spread}",
        figures.learning_curves(study),
    )


def _samples(study: Study) -> list[list[tuple[str, str]]]:
    """Some examples, picked by length alone, with the outputs of each arm's first seed."""
    if not study.task.sample:
        return []
    split, lead = study.split, study.lead.runs[0]
    sources, references = lead.text(split, "source"), lead.text(split, "reference")
    by_length = np.argsort(source_lengths(sources), kind="stable")
    lines = dict.fromkeys(by_length[int(q * len(by_length))] for q in _SAMPLE_QUANTILES)
    arms = [arm for arm in study.scored if not arm.runs[0].mismatch(lead, split, same_metric=False)]
    return [
        study.task.sample(sources[line], references[line])
        + [(arm.label, arm.runs[0].text(split, "hypothesis")[line]) for arm in arms]
        for line in lines
    ]


def _write_files(
    path: Path, all_tables: dict[str, Table], pictures: dict[str, Picture], conditions: str
) -> None:
    contents: dict[str, bytes] = {}
    for name, table in all_tables.items():
        forms = {
            "md": table.markdown(conditions),
            "csv": table.csv(),
            "tex": table.latex(conditions),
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
