"""Time and peak memory of prepare, score and translate, at a usual input size and at ten times it.

The text is drawn from the toy corpus. RUN is a run trained on it, such as one from `make demo`.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from locant.data.synthetic import toy


def write_corpus(folder: Path, lines: int) -> None:
    drawn = random.Random(0).choices(toy.sentences("train"), k=lines)
    (folder / "text.en").write_text("".join(f"{sentence.source}\n" for sentence in drawn))
    (folder / "text.de").write_text("".join(f"{sentence.target}\n" for sentence in drawn))


def measure(words: list[str], folder: Path) -> str:
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "locant", *words],
        cwd=folder,
        env=os.environ | {"LOCANT_CACHE": str(folder / "cache")},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"locant {words[0]} failed")
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1024:,.0f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", metavar="RUN", type=Path)
    run = parser.parse_args().run.absolute()
    commands = [
        (30_000, ["prepare", "--config", "toy", "--config.data.train=text"]),
        (3_000, ["score", "text.de", "--reference", "text.de"]),
        (3_000, ["translate", str(run), "--input", "text.en"]),
    ]
    for usual, words in commands:
        for lines in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as name:
                write_corpus(Path(name), lines)
                print(f"{words[0]}, {lines:,} lines: {measure(words, Path(name))}", flush=True)
