"""Trains the benchmark's baselines, and records each in the package as soon as it has ended.

A scheme that is recorded for today's recipe and seeds is skipped, and one that was stopped goes on.
The scorecard of all the records then goes to experiments/results, for the manual.
"""

import argparse
import sys
from pathlib import Path

from locant.benchmarking import figures, writing
from locant.benchmarking.recording import record, recorded_scorecard
from locant.benchmarking.scorecard import Scorecard
from locant.benchmarking.suite import STANDARD
from locant.errors import LocantError
from locant.reporting.rendering import house_style
from locant.system.devices import keep_freed_memory

RESULTS = Path(__file__).parents[1] / "experiments" / "results"
REAL_TEXT = [name for name, protocol in STANDARD.real_text.items() if protocol.records]


def tables(generated: Scorecard) -> dict[str, str]:
    """The CSV files that the manual's tables are written from."""
    found = {"scorecard/results.csv": writing.summary(generated).csv()}
    for task in generated.tasks:
        found[f"scorecard/{task.name}.csv"] = writing.by_multiple(generated, task).csv()
    for name in REAL_TEXT:
        scores = recorded_scorecard(STANDARD, [name])
        found[f"{name}/results.csv"] = writing.by_multiple(scores, scores.tasks[0]).csv()
    return found


def publish() -> None:
    generated = recorded_scorecard(STANDARD)
    for name, text in tables(generated).items():
        (RESULTS / name).parent.mkdir(exist_ok=True)
        (RESULTS / name).write_text(text, "utf-8")
    with house_style(generated.records):
        picture = figures.heat_map(generated)
    (RESULTS / "scorecard/heat_map.png").write_bytes(picture.png)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schemes", nargs="*", metavar="SCHEME", help="by default the baselines")
    parser.add_argument("--task", choices=REAL_TEXT, help="if not the generated ones")
    parser.add_argument("--workdir", type=Path, required=True, metavar="DIR")
    parser.add_argument("--jobs", metavar="N", help="runs side by side, or auto")
    arguments = parser.parse_args()
    keep_freed_memory()
    names = [arguments.task] if arguments.task else []
    try:
        record(STANDARD, arguments.schemes, arguments.workdir, arguments.jobs, names)
    except LocantError as error:
        sys.exit(f"error: {error}")
    publish()


if __name__ == "__main__":
    main()
