"""Trains six of the benchmark's baselines twice as long, and counts the verdicts that reverse.

Each scheme's record is kept as soon as it has ended. A task is trained again only for more seeds.
"""

import argparse
import sys
from itertools import combinations
from pathlib import Path
from statistics import fmean

from scipy.stats import spearmanr

from locant.benchmarking.launch import SEEDS
from locant.benchmarking.recording import record, recorded_scorecard
from locant.benchmarking.scorecard import Column
from locant.benchmarking.suite import STANDARD
from locant.errors import LocantError
from locant.reporting.formats import spreadsheet
from locant.system.devices import keep_freed_memory

RESULTS = Path(__file__).parents[1] / "experiments" / "results" / "doubled_budget"
SCHEMES = "path", "shaw", "alibi", "t5", "rotary", "sinusoidal"
# The decay begins at the same step and is three times as long, which doubles every run.
LONGER = {"train.decay_share": 0.75, "train.steps": 16_000}
DOUBLED = STANDARD._replace(
    tasks={name: {**keys, **LONGER} for name, keys in STANDARD.tasks.items()},
    generated=STANDARD.generated._replace(baselines=SCHEMES, records=RESULTS),
)


def unseen(column: Column) -> dict[str, float]:
    return {name: float(column[name].unseen.mean) for name in SCHEMES}


def compared(usual: Column, after: dict[str, float]) -> dict[str, float]:
    """A difference counts as shown if the whole scorecard shows it for either of its schemes."""
    before = unseen(usual)
    rankings = {name: x for name in SCHEMES if (x := usual[name].ranking)}
    rivals = {name: x.above + x.below for name, x in rankings.items()}
    shown = [(a, b) for a, b in combinations(rivals, 2) if a in rivals[b] or b in rivals[a]]
    return {
        **before,
        **{f"{name} doubled": score for name, score in after.items()},
        "shown": len(shown),
        "reversed": sum((before[a] - before[b]) * (after[a] - after[b]) < 0 for a, b in shown),
        "spearman": spearmanr([*before.values()], [*after.values()]).statistic,
    }


def table() -> str:
    usual = recorded_scorecard(STANDARD)
    # One task at a time, since the records differ in their numbers of seeds.
    after = {x: unseen(recorded_scorecard(DOUBLED, [x]).columns[x]) for x in usual.columns}
    after["mean"] = {name: fmean(x[name] for x in after.values()) for name in SCHEMES}
    columns = usual.columns | {"mean": usual.mean}
    return spreadsheet([{"task": task} | compared(columns[task], x) for task, x in after.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True, metavar="DIR")
    parser.add_argument("--seeds", type=int, default=SEEDS, metavar="N")
    parser.add_argument("--jobs", metavar="N", help="runs side by side, or auto")
    arguments = parser.parse_args()
    keep_freed_memory()
    try:
        record(DOUBLED, (), arguments.workdir, arguments.jobs, seeds=arguments.seeds)
    except LocantError as error:
        sys.exit(f"error: {error}")
    (RESULTS / "results.csv").write_text(table(), "utf-8")


if __name__ == "__main__":
    main()
