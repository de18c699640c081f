"""What the name of a corpus stands for, in the tasks other than translation."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from locant.data.corpus import is_readable, refuse_other_tasks_set, rereadable
from locant.data.synthetic import toy
from locant.errors import InputError, unknown
from locant.files import data_root


def toy_sentences(split: str) -> list[toy.Sentence]:
    if split not in toy.SPLITS:
        raise unknown("split of toy", split, toy.SPLITS)
    return toy.sentences(split)


def family_and_split(name: str) -> tuple[str, str]:
    """Both are empty if the name has no colon."""
    family, colon, split = name.partition(":")
    return (family, split) if colon else ("", "")


def given_file(name: str, unit: str, named_sets: Sequence[str]) -> Path:
    path = Path(name).expanduser()
    if not is_readable(path):
        refuse_other_tasks_set(name)
        raise InputError(
            f"cannot find {unit} at {name!r}, which is not a file. "
            f"This task's named sets are {', '.join(named_sets)}."
        )
    return rereadable(path)


def placed_file(name: str, places: Iterable[str]) -> Path:
    """A named set's file, at the first of its places under $LOCANT_DATA that has it."""
    paths = [data_root() / place for place in places]
    for path in paths:
        if path.is_file():
            return path
    raise InputError(
        f"locant does not download {name}. Get it from its publisher, and put it at "
        f"{' or '.join(map(str, paths))}, or set LOCANT_DATA."
    )
