"""locant evaluate, on a sweep."""

import json
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from locant.cli.trained import decode_options
from locant.errors import LocantError


def evaluate_sweep(arguments: Namespace, data: Mapping[str, Any]) -> None:
    """Scores every finished run as the flags and these `data` keys say, and writes the report."""
    from locant.report.run import Run
    from locant.report.writing import write_report
    from locant.runs.sweep import SweepFolder
    from locant.sweeps.rescoring import rescore

    changes = {"data.test": arguments.data} | {f"data.{key}": x for key, x in data.items()}
    changes |= {f"decode.{key}": value for key, value in decode_options(arguments).items()}
    given = {key: value for key, value in changes.items() if value is not None}
    sweep, rows = SweepFolder(arguments.run), []
    scored = rescore(sweep, given, arguments.positions)
    record, report = sweep.read(), write_report(sweep.path)
    for listed in scored:
        row: dict[str, Any] = {key: getattr(listed, key) for key in ("variant", "seed", "folder")}
        row["status"] = sweep.status_of(listed, record)
        if row["status"] == "finished":
            run = Run(sweep.folder_of(listed), record.metric)
            split = "test" if "test" in run.results else "dev"
            row |= run.results[split] | {run.metric.name: run.score(split)}
        rows.append(row)
    print(json.dumps({"runs": rows}) if arguments.json else report)
    if failed := [row["folder"] for row in rows if row["status"] == "failed"]:
        raise LocantError(f"these runs failed: {', '.join(failed)}.")
