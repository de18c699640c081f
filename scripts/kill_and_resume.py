"""Kills a training run and a sweep at random moments, and checks that nothing is lost.

After each SIGKILL the same command runs again. Whenever it gets to its end, its weights, log,
translations and results must equal those of an undisturbed command, and a fresh folder is begun.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from locant.system.files import PARTIAL, remove
from locant.training.checkpoints import Checkpoints

TIMINGS = ("tokens_per_second", "peak_share", "train_seconds", "wall_seconds")
# Saving every other step puts many of the kills inside a save.
SETTINGS = {
    "data.train": "toy:dev",
    "data.dev": "",
    "data.test": "",
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "model.d_model": 12,
    "model.dropout": 0.1,
    "train.steps": 70,
    "train.batch_tokens": 64,
    "train.log_every": 3,
    "train.eval_every": 25,
    "train.checkpoint_every": 2,
}


def run(command: list[str], top: Path, kill_after: float | None = None) -> float | None:
    """The seconds that it worked, or None if it was killed. Importing does not count."""
    environment = os.environ | {"LOCANT_CACHE": str(top / "cache")}
    environment["JAX_COMPILATION_CACHE_DIR"] = str(top / "compiled")
    environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    flags = [f"--config.{key}={value}" for key, value in SETTINGS.items()]
    words = [sys.executable, "-m", "locant", *command, *flags, "--workdir", str(top / "work")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "bufsize": 0}
    with subprocess.Popen(words, env=environment, **pipes) as process:
        first_line, began = process.stdout.readline(), time.monotonic()
        try:
            output, _ = process.communicate(timeout=kill_after)
        except subprocess.TimeoutExpired:
            process.kill()
            return None
    if process.returncode or b"damaged" in first_line + output:
        sys.exit(f"the command failed:\n{(first_line + output).decode()}")
    return time.monotonic() - began


def outcome(work: Path) -> dict[Path, Any]:
    """All that must not depend on the kills, which is everything but timings."""

    def untimed(text: str) -> dict[str, Any]:
        return {key: value for key, value in json.loads(text).items() if key not in TIMINGS}

    runs = {}
    for folder in (path.parent for path in work.rglob("run.json")):
        state, _ = Checkpoints(folder / "checkpoints").latest()
        runs[folder.relative_to(work)] = (
            as_bytes(state._asdict()),
            [untimed(line) for line in (folder / "metrics.jsonl").read_text().splitlines()],
            untimed((folder / "results.json").read_text()),
            (folder / "translations" / "dev.hypothesis.txt").read_bytes(),
        )
    return runs


def as_bytes(tree: Any) -> Any:
    return {k: as_bytes(v) for k, v in tree.items()} if isinstance(tree, dict) else tree.tobytes()


def moment(top: Path) -> str:
    if any((top / "cache").rglob(f".*{PARTIAL}")):
        return "in prepare"
    return "in a save" if any((top / "work").rglob(f".*{PARTIAL}")) else "elsewhere"


def torment(command: list[str], kills: int, top: Path, rng: random.Random) -> None:
    def start_afresh() -> None:
        remove(top / "work")
        remove(top / "cache")

    start_afresh()
    run(command, top)  # fills the compilation cache, so that the next run's time is typical
    expected = outcome(top / "work")
    start_afresh()
    seconds, moments, rounds = run(command, top), Counter(), 0
    while True:
        if not expected or outcome(top / "work") != expected:
            sys.exit(f"{command[0]}: the outcome differs from an undisturbed run's")
        if moments.total() == kills:
            break
        start_afresh()
        rounds += 1
        # Preparing is over in an instant, so each round's first kill comes early.
        delay = rng.uniform(0, 0.05)
        while run(command, top, delay if moments.total() < kills else None) is None:
            moments[moment(top)] += 1
            delay = rng.uniform(0, 0.7 * seconds)
    where = ", ".join(f"{count} {name}" for name, count in moments.most_common())
    print(f"{command[0]}: {kills} kills ({where}); all {rounds} endings equal the undisturbed one")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train-kills", type=int, default=30)
    parser.add_argument("--sweep-kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as folder:
        torment(["train", "--config", "toy"], arguments.train_kills, Path(folder), rng)
        torment(
            ["sweep", "--config", "toy", "--seeds", "2"], arguments.sweep_kills, Path(folder), rng
        )
