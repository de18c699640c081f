"""Sweep folders of the tasks other than translation, with made-up outputs and no training."""

import json
import math
from dataclasses import asdict

from locant.config.keys import freeze
from locant.system.files import json_hash
from locant.tasks.registry import task_scores

BANDS = [(0, 0), (1, 1), (2, 2), (3, 3), (4, 5), (6, 7), (8, 11), (12, 15)]
LANGUAGE_MODEL = {"task": "language_model", "data.max_length": 4, "data.eval_lengths": "8,16"}


def write_run(folder, settings, outputs, references, scores=(), curve=(), train=(), **facts):
    """`scores` adds to each split's results, and `curve` has the rows of the validations."""
    config = freeze({"data.train": "corpus", "data.dev": "dev", "data.test": "test"}, settings)
    splits = ["dev", "test"][: 1 + bool(config.data.test)]
    source = facts.get("source") or json.dumps({"title": "", "documents": [["Some text."]]})
    data = {"train": {"pairs": 1000, "sha256": "t" * 64} | dict(train)}
    results = {"status": "finished", "steps": 100, "target_tokens": 5000, "train_seconds": 1.0}
    results |= {"parameters": 1000, "weights": {"kind": config.decode.weights, "steps": [100]}}
    vocabulary = facts.get("vocabulary", "v" * 64)
    (folder / "predictions").mkdir(parents=True, exist_ok=True)
    for split in splits:
        data[split] = {"pairs": len(outputs), "sha256": json_hash([split, references])}
        results[split] = task_scores(config, outputs, references, vocabulary) | dict(scores)
        results[split] |= {"loss": 1.0, "sha256": data[split]["sha256"], "synthetic": False}
        sides = {"source": [source] * len(outputs), "reference": references, "hypothesis": outputs}
        for side, lines in sides.items():
            text = "".join(f"{line}\n" for line in lines)
            (folder / f"predictions/{split}.{side}.txt").write_text(text)
    origin = {"commit": None, "packages": {"locant": "0", "jax": "0"}, "devices": ["cpu"]}
    manifest = {"format_version": 1, "task": config.task, "vocabulary_sha256": vocabulary}
    manifest |= {"data": data, "user_schemes": {}, "produced_by": [origin]}
    for name, content in {"config": asdict(config), "run": manifest, "results": results}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    level = {"dev_loss": 1.0, f"dev_{results['dev']['metric']}": 9.0}
    rows = [
        {"step": step, "loss": 1.0, "target_tokens": 50 * step, "tokens_per_second": 10} | own
        for step, own in zip((50, 100), curve or [level] * 2, strict=True)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_sweep(folder, variants, **manifest):
    """For each label, write_run's arguments for each seed, or None for a seed that failed."""
    entries = []
    for number, (label, runs) in enumerate(variants.items()):
        for seed, run in enumerate(runs):
            entry = {"variant": label, "seed": seed, "folder": f"runs/{number}/{seed}"}
            if run:
                own = run | {"settings": run["settings"] | {"seed": seed}}
                write_run(folder / entry["folder"], **own)
            entries.append(entry if run else entry | {"error": "out of memory"})
    base = asdict(freeze(next(run for runs in variants.values() for run in runs)["settings"]))
    content = {"format_version": 1, "base": base, "runs": entries, "metric": ""}
    (folder / "sweep.json").write_text(json.dumps(content | manifest))
    return folder


def language_model(*perplexities, by_position=None, settings=(), **more):
    """At windows of 4, 8 and 16, on 100 documents. `by_position` has (tokens, perplexity)."""
    line = "\t".join(["16", *(repr(16 * math.log(value)) for value in perplexities)])
    given = by_position or [(100 * (last - first + 1), perplexities[-1]) for first, last in BANDS]
    bands = [
        {"first": first, "last": last, "tokens": tokens, "perplexity": value}
        for (first, last), (tokens, value) in zip(BANDS, given, strict=False)
    ]
    by_length = dict(zip(["4", "8", "16"], perplexities, strict=False))
    return {
        "settings": LANGUAGE_MODEL | dict(settings),
        "outputs": [line] * 100,
        "references": [""] * 100,
        "scores": {"by_length": by_length, "by_position": bands},
    } | more


def classifier(found, missed, false, rejected, settings=(), **more):
    """From the four cells of a confusion matrix."""
    pairs = ["11"] * found + ["01"] * missed + ["00"] * rejected + ["10"] * false
    outputs, references = map(list, zip(*pairs, strict=True))
    settings = {"task": "classification"} | dict(settings)
    return {"settings": settings, "outputs": outputs, "references": references} | more


def cells(table):
    """For each row's first cell, the text under each title."""
    return {
        row[0].text: {title: cell.text for title, cell in zip(table.titles, row, strict=True)}
        for row in table.rows
    }


def bold(table):
    return [row[0].text for row in table.rows if any(cell.bold for cell in row)]
