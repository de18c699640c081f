"""A sweep's table: a line for each variant, as Markdown that also reads well in a terminal."""

from collections import Counter, defaultdict
from statistics import mean, stdev

from tabulate import tabulate

from locant.analysis.summary import BANDS, Row

# Scores are comparable only between runs that agree on these.
_SHOULD_AGREE = {
    "dev_sha256": "dev set",
    "test_sha256": "test set",
    "signature": "BLEU signature",
    "steps": "number of steps",
    "beam": "beam size",
    "training_words": "longest training source",
}


def sweep_table(rows: list[Row]) -> str:
    by_variant = defaultdict(list)
    for row in rows:
        by_variant[row["variant"]].append(row)
    finished = [row for row in rows if row["status"] == "finished"]
    columns = _columns(finished)
    lines = [
        [variant.replace("|", "\\|"), _seeds(runs), *(_cell(runs, key) for key in columns)]
        for variant, runs in by_variant.items()
    ]
    table = tabulate(
        lines,
        ["variant", "seeds", *columns.values()],
        tablefmt="pipe",
        colalign=["left"] + ["right"] * (len(columns) + 1),
        disable_numparse=True,
    )
    return "\n".join([table, "", *_notes(finished, columns)]) if finished else table


def _columns(rows: list[Row]) -> dict[str, str]:
    titles = {"dev_bleu": "dev BLEU", "test_bleu": "test BLEU"}
    limits = {row["training_words"] for row in rows}
    if any(f"test_bleu_{band}" in row for row in rows for band in list(BANDS)[1:]):
        n = limits.pop()
        spans = ["within", "up to twice", "over twice"] if limits else _spans(n)
        titles |= {f"test_bleu_{band}": span for band, span in zip(BANDS, spans, strict=True)}
    else:
        titles["test_chrf"] = "test chrF"
    return {key: title for key, title in titles.items() if any(key in row for row in rows)}


def _spans(longest: int) -> list[str]:
    return [f"1-{longest} words", f"{longest + 1}-{2 * longest}", f"{2 * longest + 1}+"]


def _seeds(runs: list[Row]) -> str:
    statuses = Counter(run["status"] for run in runs)
    done = statuses.pop("finished", 0)
    return ", ".join([str(done), *(f"{count} {status}" for status, count in statuses.items())])


def _cell(runs: list[Row], key: str) -> str:
    values = [run[key] for run in runs if key in run]
    if len(values) > 1:
        return f"{mean(values):.1f} ± {stdev(values):.1f}"
    return f"{values[0]:.1f}" if values else "-"


def _notes(rows: list[Row], columns: dict[str, str]) -> list[str]:
    first = rows[0]
    notes = []
    if any(row.get(f"{split}_synthetic") for row in rows for split in ("dev", "test")):
        notes.append("The data is synthetic: these scores say nothing about natural language.")
    if len({row["seed"] for row in rows}) > 1:
        notes.append("Mean ± standard deviation over the seeds that finished.")
    else:
        notes.append("One seed: a difference may be no more than seed noise.")
    if bands := [band for band in BANDS if f"test_bleu_{band}" in columns]:
        counts = ", ".join(str(first.get(f"test_sentences_{band}", 0)) for band in bands)
        notes.append(
            f"The last columns split test BLEU by source length ({counts} sentences). "
            f"Training saw up to {_span(rows, 'training_words')} words."
        )
    notes.append(
        f"Trained on {_span(rows, 'target_tokens')} target tokens a run. "
        f"Beam {_span(rows, 'beam')}."
    )
    if cut := sum(row.get("test_cut", 0) for row in rows):
        notes.append(f"{cut} test translations in all were cut at the length limit.")
    notes.append(f"sacreBLEU {first['signature']}")
    for key, what in _SHOULD_AGREE.items():
        if len({row.get(key) for row in rows}) > 1:
            notes.append(f"Take care: the runs differ in their {what}. See results.csv.")
    return notes


def _span(rows: list[Row], key: str) -> str:
    low, high = min(row[key] for row in rows), max(row[key] for row in rows)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"
