"""A sweep's results, from its saved files: a row for each run."""

import csv
import io
import math
from pathlib import Path
from typing import Any

from locant.analysis.scores import bleu
from locant.files import write_bytes
from locant.runs.folder import RunFolder, read_manifest

Row = dict[str, Any]

# Sources in words, as multiples of the longest in training: above the first, up to the second.
BANDS = {"within": (-1, 1), "up_to_twice": (1, 2), "over_twice": (2, math.inf)}
_RUN_COLUMNS = ("steps", "target_tokens", "parameters", "train_seconds")
_SPLIT_COLUMNS = ("bleu", "chrf", "perplexity", "sentences", "cut", "synthetic", "sha256")


def run_rows(sweep: Path) -> list[Row]:
    rows = []
    for entry in read_manifest(sweep / "sweep.json", "sweep")["runs"]:
        run = RunFolder(sweep / entry["folder"])
        results = (
            {"status": "failed"} if "error" in entry else run.results() or {"status": "unfinished"}
        )
        row = {key: entry[key] for key in ("variant", "seed", "folder")}
        row["status"] = results["status"]
        rows.append(row | (_measurements(run, results) if row["status"] == "finished" else {}))
    return rows


def _measurements(run: RunFolder, results: dict[str, Any]) -> Row:
    row = {key: results[key] for key in _RUN_COLUMNS}
    row |= {key: results["dev"][key] for key in ("beam", "alpha", "signature")}
    for split in run.splits():
        row |= {f"{split}_{key}": results[split][key] for key in _SPLIT_COLUMNS}
    row["training_words"] = longest = run.manifest()["data"]["train"]["longest_source_words"]
    if "test" in results:
        lengths = [len(source.split()) for source in run.text("test", "source")]
        pairs = list(
            zip(run.text("test", "hypothesis"), run.text("test", "reference"), strict=True)
        )
        for band, (low, high) in BANDS.items():
            inside = [p for p, n in zip(pairs, lengths, strict=True) if low < n / longest <= high]
            if inside:
                hypotheses, references = zip(*inside, strict=True)
                row[f"test_bleu_{band}"] = bleu(
                    hypotheses, references, run.config().data.target_lang
                )
                row[f"test_sentences_{band}"] = len(inside)
    return row


def write_csv(path: Path, rows: list[Row]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: _as_text(value) for key, value in row.items()} for row in rows)
    write_bytes(path, text.getvalue().encode())


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a label that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
