"""The named set `scan`: commands, and the sequences of actions that they mean.

Made by Lake and Baroni (2018), under a BSD licence.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from locant.data.corpora.sources import downloaded
from locant.data.corpus import Corpus
from locant.data.formats.text import fault, lines
from locant.errors import InputError, unknown
from locant.system.files import file_hash

URL = "https://raw.githubusercontent.com/brendenlake/SCAN/master/length_split"
_FILES = {"length_train": "tasks_train_length.txt", "length_test": "tasks_test_length.txt"}
SHA256 = {
    "tasks_test_length.txt": "0760752ed34a75116ae11dcc1ee17526b7500060da1366540730fa24894d7db3",
    "tasks_train_length.txt": "b034212dc7cf87ce62f3a067dd6ad49c4d5cd18d51d615d13825516bcb1ebbc2",
}


def find(split: str, *_languages: str) -> Corpus:
    if split not in _FILES:
        raise unknown("split of scan", split, _FILES)
    name = _FILES[split]
    path = downloaded(f"scan/{name}", f"{URL}/{name}", SHA256[name])
    return Corpus(lambda: _read(path), lambda: ["scan", file_hash(path)])


def _read(path: Path) -> Iterator[tuple[str, str]]:
    """Yields the pairs. Blank lines are skipped: a line holds both sides, so none can slip."""
    empty = True
    for number, line in enumerate(lines(path), start=1):
        if words := line.split():
            if not (sides := re.fullmatch(r"IN: ([^:]+) OUT: ([^:]+)", " ".join(words))):
                raise fault(path, number, "expected 'IN: command OUT: actions'")
            empty = False
            yield sides[1], sides[2]
    if empty:
        raise InputError(f"no sentences in {path}.")
