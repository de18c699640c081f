"""The named set `wikitext2`: Wikipedia articles as raw text (Merity et al. 2017)."""

from pathlib import Path

from locant.data.corpora.sources import placed_file
from locant.errors import unknown

_SPLITS = "train", "valid", "test"


def find(split: str) -> Path:
    if split not in _SPLITS:
        raise unknown("split of wikitext2", split, _SPLITS)
    return placed_file(f"wikitext2:{split}", [f"wikitext2/wiki.{split}.raw"])
