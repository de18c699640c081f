"""A study's tables. Each has a row for every variant, whatever became of its runs."""

from collections.abc import Callable, Sequence
from statistics import mean, median

import numpy as np

from locant.config.keys import flatten
from locant.data.lengths import CONCATENATED
from locant.metrics.metric import Metric
from locant.nouns import count_of
from locant.report.difference_tables import PAIR_TITLES, pair_cells
from locant.report.extracts import extracts_of, not_above
from locant.report.formats import Cell, Table
from locant.report.lengths import ByLength
from locant.report.run import Run
from locant.report.study import Arm, Study
from locant.report.wording import direction, listed, span
from locant.statistics.difference import Difference
from locant.statistics.sample import Sample
from locant.statistics.solving import SOLVED, solved
from locant.tasks.metrics import metrics_for

SPREAD = "Mean ± standard deviation over seeds."
_FEWEST_FOR_AN_INTERVAL = 20


def scores(study: Study, coarse: ByLength | None) -> Table:
    """The main table. Bands past the training limit, if any, replace the second metric."""
    split, digits = study.split, study.metric.digits
    extracts = extracts_of(study)
    winners = study.winners - {label for each in extracts for label in not_above(study, each)}

    def column(split: str, metric: Metric | None = None) -> Callable[[Arm], Cell]:
        return lambda arm: Cell.spread((run.score(split, metric) for run in arm.runs), digits)

    columns: dict[str, Callable[[Arm], Cell]] = {}
    if not study.one_metric:
        columns["metric"] = lambda arm: Cell(arm.metric.title)
    columns |= {f"{each} {study.title}": column(each) for each in study.splits}
    bands = coarse.bands if coarse and len(coarse.bands) > 1 else []
    unseen = study.unseen if study.unseen is not None and not study.unseen.all() else None
    is_tested = [unseen is not None and np.array_equal(band.members, unseen) for band in bands]
    columns[study.measure] = lambda arm: Cell.spread(
        study.samples[arm.label].scores, digits, bold=unseen is None and arm.label in winners
    )
    if unseen is not None and not any(is_tested):
        columns["unseen lengths"] = lambda arm: Cell.spread(
            study.tested[arm.label].scores, digits, bold=arm.label in winners
        )
    best = "best of a task" if study.spans_suite else "best"
    caption = (
        f"{SPREAD} The {best}{study.scope} is in bold only if it is shown to beat every other."
    )
    caption += direction(study.metric)
    if any(each.difference.solving.applies for each in study.declared + study.exploratory):
        columns["solved"] = lambda arm: _solved(study.tested[arm.label])
        points = 100 - SOLVED
        caption += f" A run has solved the task if it is within {points} points of a perfect score."
    if study.task.windows and len(metrics_for(study.config)) > 1:
        caption += " Where no length is named, it is the training length."
    others = _other_metrics(study)
    if not bands:
        columns |= {f"{split} {other.title}": column(split, other) for other in others}
    elif coarse:
        caption += (
            f" The last columns split {study.measure} by source length "
            f"({_counts(coarse)}). {_limit(coarse)}"
        )

    def cells(arm: Arm) -> list[Cell]:
        samples = coarse.samples.get(arm.label, []) if coarse and bands else []
        by_band = (
            Cell.spread(sample.scores, bold=tested and arm.label in winners)
            for sample, tested in zip(samples, is_tested, strict=False)
        )
        return [*(cell(arm) for cell in columns.values()), *by_band]

    titles = [*columns, *(f"{band.label} {coarse.unit}" for band in bands if coarse)]
    shown = [(each, study.metric) for each in study.splits]
    shown += [(split, other) for other in others]
    more: list[list[Cell | str]] = []
    for extract in extracts:
        values = (Cell.number(extract.scores[each][m.name], digits) for each, m in shown)
        more.append([extract.name, "-", *values])
    caption += " The extracts need no training. Differences from them are not tested." * bool(more)
    return by_arm(study, "scores", caption, titles, cells, more)


def _solved(sample: Sample) -> Cell:
    count = int(solved(sample).sum())
    return Cell(f"{count} of {sample.seeds}", {"": count})


def _other_metrics(study: Study) -> list[Metric]:
    """The other metrics that every arm has. Of translation's many, only the first."""
    shared = [{metric.title for metric in metrics_for(arm.config)} for arm in study.scored]
    others = [
        metric
        for metric in metrics_for(study.config)
        if metric.name != study.metric.name and all(metric.title in titles for titles in shared)
    ]
    return others[:1] if study.task.translates else others


def seeds(study: Study) -> Table:
    numbers = sorted({each.entry["seed"] for each in study.outcomes})

    def row(arm: Arm) -> list[Cell | str]:
        values = study.samples[arm.label].scores.tolist() if arm.runs else []
        cells = {seed: Cell(why) for seed, why in arm.missing.items()}
        cells |= {r.config.seed: Cell.number(v) for r, v in zip(arm.runs, values, strict=True)}
        return [arm.label, *(cells.get(seed, "-") for seed in numbers), Cell.spread(values, ".2f")]

    titles = ["variant", *(f"seed {seed}" for seed in numbers), "mean"]
    caption = f"Each run's {study.measure}, and the mean ± standard deviation."
    caption += direction(study.metric)
    return Table("seeds", caption, titles, map(row, study.arms.values()))


def by_length(study: Study, lengths: ByLength) -> list[Table]:
    """The scores, the length ratios, and the declared pairs' differences."""
    name, what = names_for(lengths.split)
    titles = [band.label for band in lengths.bands]
    bands = f"by source length in {lengths.unit}, on {what} ({_counts(lengths)})"

    def cut(arm: Arm) -> Cell:
        return Cell.number(mean(run.results[lengths.split]["cut"] for run in arm.runs), ".1f")

    def quality(arm: Arm) -> list[Cell]:
        return [Cell.spread(sample.scores) for sample in lengths.samples.get(arm.label, [])]

    def ratios(arm: Arm) -> list[Cell]:
        if arm.label not in lengths.ratios:
            return []
        means = lengths.ratios[arm.label].mean(axis=0).tolist()
        return [*map(Cell.number, means), cut(arm)]

    by_band = [
        study.differences(study.pairs, {v: samples[i] for v, samples in lengths.samples.items()})
        for i in range(len(lengths.bands))
    ]

    def differences(system: str, against: str) -> list[Cell | str]:
        found = zip(by_band, lengths.bands, strict=True)
        pair = system, against
        cells = (_with_margin(each[pair], band.sentences) for each, band in found if pair in each)
        return [*pair_cells(pair, study.seeds), *cells]

    return [
        by_arm(
            study,
            name,
            f"{study.metric.title} {bands}. {SPREAD} {_limit(lengths)}",
            titles,
            quality,
        ),
        by_arm(
            study,
            f"{name}_ratio",
            f"Output length over reference length, {bands}, and the outputs of a run that were "
            "cut at the length limit. Means over seeds.",
            [*titles, "cut"],
            ratios,
        ),
        Table(
            f"{name}_differences",
            f"Differences in {study.metric.title} {bands}, ± the margin of the 95% interval "
            f"where a band has {_FEWEST_FOR_AN_INTERVAL} sentences. "
            "Exploratory: none is corrected.",
            [*PAIR_TITLES, *titles],
            [differences(*pair) for pair in study.pairs],
        ),
    ]


def names_for(split: str) -> tuple[str, str]:
    """The names for a split's files, and for its sentences."""
    if split == CONCATENATED:
        return "concatenated", "concatenated test sentences"
    return "length", f"the {split} set"


def cost(study: Study) -> Table:
    def speed(run: Run) -> float:
        return median(row["tokens_per_second"] for row in run.log) if run.log else 0.0

    def cells(arm: Arm) -> list[Cell]:
        keys = "parameters", "steps", "target_tokens"
        columns = ([run.results[key] for run in arm.runs] for key in keys)
        sizes = [Cell(span(values), {"": mean(values)}) for values in columns]
        return [*sizes, Cell.spread(map(speed, arm.runs), ",.0f")]

    caption = (
        "Size, budget and median training speed. The speed includes whatever else the "
        "machine was doing, so it is no benchmark."
    )
    unit = study.task.unit.removeprefix("target ").removeprefix("training ")
    starts = (start for run in study.runs for start in run.manifest["produced_by"])
    if any(start.get("runs_at_once", 1) > 1 for start in starts):
        caption += f" Some runs shared their steps, and count only their own {unit}."
    return by_arm(study, "cost", caption, ["parameters", "steps", unit, f"{unit}/s"], cells)


def configs(study: Study) -> Table:
    settings = {arm.label: [flatten(run.config) for run in arm.runs] for arm in study.scored}
    everyone = [each for of_arm in settings.values() for each in of_arm]
    keys = [
        key
        for key in (everyone[0] if everyone else ())
        if key != "seed" and len({each[key] for each in everyone}) > 1
    ]

    def cells(arm: Arm) -> list[Cell]:
        values = (dict.fromkeys(str(each[key]) for each in settings[arm.label]) for key in keys)
        return [Cell(", ".join(texts)) for texts in values]

    caption = "Every key on which the finished runs' configs differ, but for the seed."
    return by_arm(study, "configs", caption, keys, cells)


def tuning(study: Study) -> Table:
    record = study.manifest["tuning"]
    tried = {(entry["variant"], entry["learning_rate"]): entry for entry in record["runs"]}

    def cell(label: str, rate: float) -> Cell | str:
        if (entry := tried.get((label, rate))) is None:
            return "-"
        sweep = study.selection.folder
        if (status := sweep.status(entry)) != "finished":
            return status
        return Cell.number(Run(sweep.run(entry), study.manifest["metric"]).score("dev"))

    rates = record["learning_rates"]
    labels = dict.fromkeys([*study.arms, *(label for label, _ in tried)])
    return Table(
        "tuning",
        f"Dev {study.title} at each learning rate. These runs only chose the rate: their seed "
        f"is in no other table.{direction(study.metric)}",
        ["variant", *(f"{rate:g}" for rate in rates), "chosen"],
        [
            [label, *(cell(label, r) for r in rates), Cell.number(record["chosen"].get(label), "g")]
            for label in labels
        ],
    )


def by_arm(
    study: Study,
    name: str,
    caption: str,
    titles: Sequence[str],
    cells: Callable[[Arm], Sequence[Cell]],
    more_rows: Sequence[list[Cell | str]] = (),
) -> Table:
    rows: list[list[Cell | str]] = [
        [arm.label, arm.seeds, *(cells(arm) if arm.runs else [])] for arm in study.arms.values()
    ]
    return Table(name, caption, ["variant", "seeds", *titles], [*rows, *more_rows])


def _with_margin(difference: Difference, sentences: int) -> Cell:
    if sentences < _FEWEST_FOR_AN_INTERVAL:
        return Cell.number(difference.delta, "+.1f")
    delta, (low, high) = difference.delta, difference.interval
    margin = max(high - delta, delta - low)
    return Cell(f"{delta:+.1f} ± {margin:.1f}", {"": delta, " low": low, " high": high})


def _counts(lengths: ByLength) -> str:
    return count_of(listed(str(band.sentences) for band in lengths.bands), "sentences")


def _limit(lengths: ByLength) -> str:
    if not lengths.limits:
        return "The lengths that training saw are unknown."
    return f"Training saw sources of up to {count_of(span(lengths.limits), lengths.unit)}."
