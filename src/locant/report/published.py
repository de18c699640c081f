"""A paper's figures beside a study's."""

from collections.abc import Iterator

from locant.report.formats import Cell, Table
from locant.report.run import Run
from locant.report.study import Arm, Study
from locant.report.wording import listed
from locant.tasks.metrics import metrics_for


def table(study: Study) -> Table:
    record = study.manifest["published"]
    names = list(dict.fromkeys(name for row in record["figures"].values() for name in row))
    here = "scaled down" if study.manifest["scaled_down"] else "here"

    metrics = {m.name: m for arm in study.arms.values() for m in metrics_for(arm.config)}

    def ours(run: Run, name: str) -> float:
        if name in metrics:
            return run.score(study.split, metrics[name])
        return run.results[name] if name == "parameters" else run.results[study.split][name]

    def cells(label: str, name: str) -> list[Cell]:
        unit, digits = {"parameters": (1e6, ".1f"), "perplexity": (1, ".2f")}.get(name, (1, ".1f"))
        theirs, runs = record["figures"].get(label, {}).get(name), study.arms[label].runs
        if name in metrics and metrics[name].title not in _titles(study.arms[label]):
            runs = []  # the metric of another subtask, or of another window
        return [
            Cell.number(None if theirs is None else theirs / unit, "g"),
            Cell.spread((ours(run, name) / unit for run in runs), digits) if runs else Cell("-"),
        ]

    known = {"parameters": "million parameters"} | {n: m.title for n, m in metrics.items()}
    titles = [
        f"{known.get(name, name)}, {where}" for name in names for where in ("published", here)
    ]
    rows: list[list[Cell | str]] = [
        [label, arm.seeds, *(cell for name in names for cell in cells(label, name))]
        for label, arm in study.arms.items()
    ]
    caption = f"Published: {record['source']}. Ours are on the {study.split} set."
    return Table(
        "published", " ".join([caption, *caveats(study)]), ["variant", "seeds", *titles], rows
    )


def caveats(study: Study) -> Iterator[str]:
    if study.manifest["scaled_down"]:
        yield (
            "This study is scaled down: it has a smaller model and other data than the paper, so "
            "only the pattern of its scores can be compared, and not their size."
        )
    record = study.manifest.get("published", {})
    tuned = ["train.learning_rate"] if record and "tuning" in study.manifest else []
    if keys := sorted({*record.get("overridden", []), *tuned}):
        yield f"The launch changed {listed(keys)}, so this may not be the published recipe."


def _titles(arm: Arm) -> list[str]:
    return [metric.title for metric in metrics_for(arm.config)]
