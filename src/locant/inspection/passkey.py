"""Tests passkey retrieval on a run, and writes its heat map and every answer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from locant.inference.restore import RestoredRun
from locant.report.rendering import WIDTH, Picture, house_style
from locant.system.files import write_bytes, write_json
from locant.system.jax_runtime import memory_advice
from locant.system.terminal import warn
from locant.tasks.language_model.passkey import retrieve
from locant.tasks.model_checks import attention_blocks


def write_passkey(
    trained: RestoredRun, lengths: Sequence[int], depths: int, trials: int, folder: Path
) -> dict[str, Any]:
    """Returns what it writes to passkey.json."""
    folder.mkdir(parents=True, exist_ok=True)
    with memory_advice("Lower --lengths."):
        results = retrieve(trained.task, trained.params, lengths, depths, trials)
    longest = trained.run.training_tokens()
    results |= {
        "trained_length": longest,
        "positions": trained.config.model.positions,
        "attention_blocks": {str(n): attention_blocks(trained.config, n) for n in lengths},
        "weights": {"kind": trained.config.decode.weights, "steps": trained.steps},
    }
    write_json(folder / "passkey.json", results)
    with house_style():
        picture = Picture.of("passkey", "", heat_map(results))
    write_bytes(folder / "passkey.png", picture.png)
    write_bytes(folder / "passkey.pdf", picture.pdf)
    within = [row for n, row in zip(lengths, results["accuracy"], strict=True) if n <= longest]
    if not within:
        warn(f"no length is within the {longest:,} of training, to show that the model is able.")
    elif np.mean(within[0]) < 50:
        warn("the model misses most keys at the shortest length, so this says little about length.")
    return results


def heat_map(results: dict[str, Any]) -> Figure:
    """A column for each length, and a row for each depth."""
    lengths, depths, accuracy = results["lengths"], results["depths"], np.array(results["accuracy"])
    figure = Figure((WIDTH, 1.4 + 0.32 * max(4, len(depths))))
    axes = figure.subplots()
    image = axes.imshow(accuracy.T, "cividis", vmin=0, vmax=100, aspect="auto")
    for (column, row), value in np.ndenumerate(accuracy):
        ink = "k" if value > 50 else "w"
        axes.text(column, row, f"{value:.0f}", color=ink, ha="center", va="center")
    axes.set_xticks(range(len(lengths)), [f"{length:,}" for length in lengths])
    axes.set_yticks(range(len(depths)), [f"{depth:.0%}" for depth in depths])
    if 0 < (within := sum(n <= results["trained_length"] for n in lengths)) < len(lengths):
        axes.axvline(within - 0.5, color="w", linewidth=4)
    axes.set_xlabel(f"length in tokens (trained at {results['trained_length']:,})")
    axes.set_ylabel("share of the filler before the key")
    axes.set_title(results["positions"], wrap=True)
    figure.colorbar(image, label=f"keys found, % of {results['trials']:,}")
    return figure
