"""Where a corpus comes from: a file, or a named set, which may have to be downloaded."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from locant.data.formats.text import is_readable, rereadable
from locant.errors import InputError
from locant.system.files import data_root
from locant.system.terminal import note

SENTENCE_PAIRS = "sentence pairs"
DOCUMENTS = "documents"
SUMMARIES = "documents with summaries"
LABELLED_TEXTS = "labelled texts"
IMAGES = "images"

# What each named set holds. Its reader is the function of that name in named_sets.py, except for
# GLUE, which has its own module. `tfds` and `toy` are not listed, as they hold several kinds.
_NAMED_SETS = {
    "diagnostic": SENTENCE_PAIRS,
    "digits": IMAGES,
    "glue": LABELLED_TEXTS,
    "multi30k": SENTENCE_PAIRS,
    "scan": SENTENCE_PAIRS,
    "scitldr": SUMMARIES,
    "wikitext2": DOCUMENTS,
}


def family_and_split(name: str) -> tuple[str, str]:
    """The parts of FAMILY:SPLIT. Both are empty if the name has no colon."""
    family, colon, split = name.partition(":")
    return (family, split) if colon else ("", "")


def named_set(name: str, kind: str) -> Callable[..., Any] | None:
    """The reader of the named set, if the name is of one that holds this kind of example."""
    from locant.data.corpora import named_sets  # which imports this module

    family, _ = family_and_split(name)
    return getattr(named_sets, family, None) if _NAMED_SETS.get(family) == kind else None


def not_found(name: str, kind: str, cause: str) -> InputError:
    """The error for a name that gives no examples of this kind."""
    if (held := _NAMED_SETS.get(family_and_split(name)[0], kind)) != kind:
        return InputError(f"{name} is a set of {held}, not of {kind}. Set --config.task.")
    if re.search(r"\.(zip|tgz|tar(\.\w+)?)$", name.lower()) and Path(name).expanduser().is_file():
        return InputError(f"{name} is an archive. Unpack it, and name what it holds.")
    sets = [family for family, holds in _NAMED_SETS.items() if holds == kind]
    known = ", ".join([*sets, "tfds"] if kind == IMAGES else [*sets, "tfds", "toy"])
    return InputError(f"cannot find the corpus {name!r}. {cause}. The named sets are {known}.")


def given_file(name: str, kind: str) -> Path:
    path = Path(name).expanduser()
    if not is_readable(path):
        raise not_found(name, kind, "There is no such file")
    return rereadable(path)


def find_file(name: str, kind: str) -> Path:
    """The one file that holds a named set's split, or else the file of that name."""
    reader = named_set(name, kind)
    return reader(family_and_split(name)[1]) if reader else given_file(name, kind)


def placed_file(name: str, places: Iterable[str]) -> Path:
    """A file that the user has to download, from the first of `places` under $LOCANT_DATA."""
    paths = [data_root() / place for place in places]
    for path in paths:
        if path.is_file():
            return path
    raise InputError(
        f"locant does not download {name}. Get it from its publisher, and put it at "
        f"{' or '.join(map(str, paths))}, or set LOCANT_DATA."
    )


def downloaded(place: str, url: str, sha256: str) -> Path:
    """The file at `place` under $LOCANT_DATA, which is fetched first if it is not there."""
    path = data_root() / place
    if path.exists():
        return path
    import pooch  # type: ignore[import-untyped, unused-ignore]

    note(f"Downloading {url}")
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, sha256, path.name, path.parent)
        path.chmod(path.parent.stat().st_mode & 0o666)  # pooch lets only its owner read it
    except (OSError, ValueError) as error:
        cause = "it has the wrong checksum" if "does not match" in str(error) else error
        raise InputError(
            f"could not download {url}: {cause}. Try again, or put the file at {path}."
        ) from None
    return path
