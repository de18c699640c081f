"""Writes the tables of docs from the CSV files in experiments/results.

A table stands between `<!-- table: NAME -->` and `<!-- end -->`, where NAME is the study's folder.
"""

import csv
import re
from pathlib import Path

TOP = Path(__file__).parents[1]
RESULTS = TOP / "experiments" / "results"
PAGES = TOP / "docs"
MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

# The columns that each study shows, from the tables that are named in `SCORES`.
COLUMNS = {
    "atis_trees": ["test BLEU"],
    "digits_positions": ["test accuracy"],
    "stretching": ["2048", "4096"],
}
SCORES = ["scores", "windows"]
SEQUENCE_LENGTHS = (1024, 4096, 16384)
NOTABLE_COST = 1.15  # a scheme is listed if its step takes this many times the sinusoid's

Row = dict[str, str]


def read(path: Path) -> list[Row]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def join(study: str, names: list[str], key: str) -> dict[str, Row]:
    """Joins those of the named tables that the study has, on the column `key`."""
    joined: dict[str, Row] = {}
    for path in [RESULTS / study / "tables" / f"{name}.csv" for name in names]:
        for row in read(path) if path.exists() else []:
            joined.setdefault(row[key], {}).update(row)
    return joined


def score(row: Row, column: str, decimals: int = 1) -> str:
    figures = filter(None, [row[column], row.get(f"{column} sd")])
    return " ± ".join(f"{float(figure):.{decimals}f}" for figure in figures)


def rank(row: Row, column: str) -> str:
    return f"{row[column]} ({row[f'{column} best']} to {row[f'{column} worst']})"


def with_interval(row: Row, column: str) -> str:
    figures = (float(row[x]) for x in (column, "95% interval low", "95% interval high"))
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*figures).replace("-", "\N{MINUS SIGN}")


def comparison(row: Row) -> Row:
    p = float(row["p (Holm)"])
    return {
        "against": f"`{row['against']}`",
        "difference": with_interval(row, "difference"),
        "p": "<0.001" if p < 0.001 else f"{p:.3f}",
    }


def study_rows(study: str) -> list[Row]:
    comparisons = join(study, ["differences"], "system")
    one_baseline = len({row["against"] for row in comparisons.values()}) == 1
    rows = []
    for variant, scores in join(study, SCORES, "variant").items():
        row = {"variant": f"`{variant}`"} | {name: score(scores, name) for name in COLUMNS[study]}
        if variant in comparisons:
            row |= comparison(comparisons[variant])
            if one_baseline:
                del row["against"]
        rows.append(row)
    return rows


def two_budget_rows() -> list[Row]:
    study, rows = "multi30k_positions", []
    leads, changes = (join(study, [name], "system") for name in ("differences", "trend"))
    for scheme, scores in join(study, ["grid"], "model.positions").items():
        row = {"scheme": f"`{scheme}`"}
        for steps in (1500, 3000):
            row[f"{steps:,} steps"] = score(scores, level := f"train.steps={steps}")
            if lead := leads.get(f"{scheme} {level}"):
                row[f"lead at {steps:,}"] = with_interval(lead, "difference")
        if scheme in changes:
            row["change of the lead"] = with_interval(changes[scheme], "change")
        rows.append(row)
    return rows


def length_rows() -> list[Row]:
    study, rows = "multi30k_length", []
    seen, unseen = (join(study, [name], "system") for name in ("differences_seen", "differences"))
    for scheme, scores in join(study, ["scores"], "variant").items():
        row = {"scheme": f"`{scheme}`"}
        for lengths, leads in {"seen": seen, "unseen": unseen}.items():
            row[f"{lengths} lengths"] = score(scores, f"test BLEU, {lengths}")
            if lead := leads.get(scheme):
                row[f"lead on {lengths}"] = with_interval(lead, "difference")
        rows.append(row)
    return rows


def long_sequence_rows() -> list[Row]:
    rows: dict[str, Row] = {}
    for measured in read(RESULTS / "long_sequences" / "results.csv"):
        layer, tokens = measured["kind"], int(measured["tokens"])
        if tokens in SEQUENCE_LENGTHS:
            time, memory = float(measured["milliseconds"]), float(measured["megabytes"])
            row = rows.setdefault(layer, {"layer": layer})
            row[f"{tokens:,} tokens"] = f"{time:,.0f} ms, {memory:,.0f} MB"
    return list(rows.values())


def scheme_cost_rows() -> list[Row]:
    return [
        {
            "scheme": f"`{row['scheme']}`",
            "step time": "{:.2f} ({:.2f} to {:.2f})".format(
                *(float(row[column]) for column in ("time", "lowest", "highest"))
            ),
            "memory": f"{float(row['memory']):.2f}",
        }
        for row in read(RESULTS / "scheme_cost" / "results.csv")
        if float(row["time"]) >= NOTABLE_COST or row["scheme"] == "shaw"
    ]


def scorecard_rows() -> list[Row]:
    """Each task's scores at its multiples above 1, and the unseen mean."""

    def by_multiple(row: Row) -> str:
        seen, *longer = (row[x] for x in row if x.endswith("\N{MULTIPLICATION SIGN}"))
        if not all(longer):
            return f"not learned ({float(seen):.0f})"
        return " / ".join(f"{float(x):.0f}" for x in longer)

    means = read((folder := RESULTS / "scorecard") / "results.csv")
    names = [x.removesuffix(" seen") for x in means[0] if x.endswith(" seen") and x != "mean seen"]
    tasks = {name: {x["scheme"]: x for x in read(folder / f"{name}.csv")} for name in names}
    return [
        {"scheme": f"`{row['scheme']}`"}
        | {f"`{name}`": by_multiple(rows[row["scheme"]]) for name, rows in tasks.items()}
        | ({"mean": score(row, "mean"), "rank": rank(row, "rank")} if row["rank best"] else {})
        for row in means
    ]


def doubled_budget_rows() -> list[Row]:
    def scores(row: Row) -> Row:
        schemes = [x.removesuffix(" doubled") for x in row if x.endswith(" doubled")]
        return {f"`{x}`": f"{score(row, x, 0)}, {score(row, f'{x} doubled', 0)}" for x in schemes}

    return [
        {"task": "Mean" if row["task"] == "mean" else f"`{row['task']}`"}
        | scores(row)
        | {"reversed": f"{row['reversed']} of {row['shown']}"}
        | {"rank correlation": score(row, "spearman", 2)}
        for row in read(RESULTS / "doubled_budget" / "results.csv")
    ]


def books_rows() -> list[Row]:
    return [
        {"scheme": f"`{row['scheme']}`"}
        | {x.removesuffix(" sd"): score(row, x.removesuffix(" sd"), 3) for x in row if " sd" in x}
        | {column: rank(row, column) for column in ("seen rank", "unseen rank")}
        for row in read(RESULTS / "books" / "results.csv")
    ]


def verdict_rows() -> list[Row]:
    """The highest rates in each kind of setting, with all pairs declared or only one."""
    rows = read(RESULTS / "verdicts" / "results.csv")

    def highest(kind: str, seeds: str) -> str:
        alike = [x for x in rows if (x["kind"], x["seeds"].partition(",")[0]) == (kind, seeds)]
        return " / ".join(
            f"{max(float(row[x]) for row in alike for x in (error, f'{error}, one pair')):.1%}"
            for error in ("false alarms", "false equivalence")
        )

    return [
        {"setting": kind} | {f"{seeds} seeds": highest(kind, seeds) for seeds in ("5", "3")}
        for kind in dict.fromkeys(row["kind"] for row in rows)
    ]


def table(name: str) -> str:
    benchmarks = {"long_sequences": long_sequence_rows, "scheme_cost": scheme_cost_rows}
    benchmarks |= {"verdicts": verdict_rows, "scorecard": scorecard_rows, "books": books_rows}
    benchmarks |= {"doubled_budget": doubled_budget_rows, "multi30k_positions": two_budget_rows}
    benchmarks |= {"multi30k_length": length_rows}
    rows = benchmarks[name]() if name in benchmarks else study_rows(name)
    columns = list(max(rows, key=len))
    lines = [
        [column[0].upper() + column[1:] if column != "p" else column for column in columns],
        ["---"] + ["---:"] * (len(columns) - 1),
        *([row.get(column, "") for column in columns] for row in rows),
    ]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def with_tables(page: str) -> str:
    """Returns the page with each marked table written afresh."""
    return MARKED.sub(lambda marked: marked[1] + table(marked[2]) + marked[3], page)


def main() -> None:
    for page in PAGES.rglob("*.md"):
        page.write_text(with_tables(page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
