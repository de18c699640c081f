"""A corpus, a config and helpers for tests that train."""

import json

import jax
import numpy as np

from locant.data.synthetic import toy
from locant.training.checkpoints import Checkpoints

TIMINGS = ("tokens_per_second", "peak_share", "wall_seconds")
SETTINGS = {
    "data.vocab_size": 500,
    "data.max_length": 16,
    "model.positions": "sinusoidal+shaw(clip=2)",
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "model.d_model": 16,
    "model.d_ff": 32,
    "model.heads": 2,
    "train.steps": 20,
    "train.batch_tokens": 96,
    "train.learning_rate": 0.01,
    "train.warmup_steps": 5,
    "train.log_every": 3,
    "train.eval_every": 10,
    "train.checkpoint_every": 5,
    "train.average_last": 2,
    "decode.weights": "average",
    "decode.batch_size": 8,
    "decode.max_output_ratio": 1.0,
    "decode.max_output_extra": 2,
}


def write_micro_config(folder):
    """An epoch is about 6 steps."""
    short = [s for s in toy.sentences("dev") + toy.sentences("test") if len(s.heads) <= 6]
    for split, part in {"train": short[:60], "dev": short[:9], "test": short[9:22]}.items():
        (folder / f"{split}.en").write_text("".join(f"{s.source}\n" for s in part))
        (folder / f"{split}.de").write_text("".join(f"{s.target}\n" for s in part))
    paths = {f"data.{split}": str(folder / split) for split in ("train", "dev", "test")}
    (folder / "micro.py").write_text(f"def get_config():\n    return {SETTINGS | paths!r}\n")
    return folder / "micro.py"


def assert_same_state(run, other):
    (state, progress), (expected, expected_progress) = (
        Checkpoints(folder / "checkpoints").latest() for folder in (run, other)
    )
    assert (progress.step, progress.cursor) == (expected_progress.step, expected_progress.cursor)
    jax.tree.map(np.testing.assert_array_equal, state, expected)


def logged(run):
    """The rows of metrics.jsonl, less their timing."""
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return [{k: v for k, v in row.items() if k not in TIMINGS} for row in rows]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
