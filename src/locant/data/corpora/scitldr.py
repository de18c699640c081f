"""The named set `scitldr`: papers with summaries of one sentence (Cachola et al. 2020)."""

from pathlib import Path

from locant.data.corpora.sources import placed_file
from locant.errors import unknown

_SPLITS = "train", "dev", "test"


def find(split: str) -> Path:
    if split not in _SPLITS:
        raise unknown("split of scitldr", split, _SPLITS)
    return placed_file(f"scitldr:{split}", [f"scitldr/{split}.jsonl"])
