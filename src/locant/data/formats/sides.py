"""Which text of a file is wanted, and the column names that stand for it."""

import re
from collections.abc import Sequence
from itertools import product
from typing import Literal, NamedTuple

from locant.data.languages import language_code

_ROLE_NAMES = {
    "source": ("source", "src", "prompt"),
    "target": ("target", "tgt", "trg", "reference", "ref", "answer", "completion"),
    "hypothesis": ("hypothesis", "hyp", "target", "tgt", "trg"),
}
_LANGUAGE_NAMES = {
    "cs": "czech",
    "de": "german",
    "en": "english",
    "es": "spanish",
    "fr": "french",
    "ru": "russian",
    "tr": "turkish",
    "zh": "chinese",
}
_SCRIPTS = "arab|cyrl|deva|grek|hang|hans|hant|jpan|khmr|laoo|latn|mymr|thai|tibt"
_LANGUAGE_TAG = re.compile(rf"[a-z]{{2,3}}([-_]({_SCRIPTS}))?([-_][a-z]{{2}})?")


class Side(NamedTuple):
    role: Literal["source", "target", "hypothesis"]
    language: str = ""  # empty where the command does not know it

    @property
    def names(self) -> list[str]:
        """Its column names, best first: beside `en` and `de`, `source` means the origin."""
        code = self.language.lower()
        language = [name for name in (code, _LANGUAGE_NAMES.get(code)) if name]
        roles = _ROLE_NAMES[self.role]
        return [*roles, *language] if self.role == "hypothesis" else [*language, *roles]

    def column(self, header: Sequence[str]) -> int | None:
        """Its place in the header. Raises ValueError where two columns have the name."""
        for name, spelling in product(self.names, (_plain, _without_region)):
            cells = [spelling(cell) for cell in header]
            if cells.count(name) > 1:
                raise ValueError(f"two columns are named {name!r}")
            if name in cells:
                return cells.index(name)
        return None


def columns(header: Sequence[str], sides: Sequence[Side]) -> list[int]:
    """Each side's column. Raises ValueError, with the cause, if one has none."""
    found = []
    for side in sides:
        if (column := side.column(header)) is None:
            hint = "" if side.language else ". To choose one by language, pass --target-lang"
            raise ValueError(
                f"the {side.role} needs a column named one of {', '.join(side.names)}, "
                f"but the names are {', '.join(header)}{hint}"
            )
        if column in found:
            raise ValueError(f"source and target would both be the column {header[column]!r}")
        found.append(column)
    return found


def is_header(row: Sequence[str], sides: Sequence[Side]) -> bool:
    """Whether the row names columns, be they the wanted ones or not."""
    cells = [_without_region(cell) for cell in row]
    wanted = {_without_region(name) for side in sides for name in side.names}
    known = wanted.union(*_ROLE_NAMES.values(), _LANGUAGE_NAMES, _LANGUAGE_NAMES.values())
    if len(set(cells) & known) >= 2:
        return True
    # One name is enough if no cell looks like a sentence, and no two are a word and its copy.
    labels = all(re.fullmatch(r"[\w-]*", cell) for cell in cells)
    return bool(set(cells) & wanted) and labels and len(set(map(_plain, row))) == len(row)


def _plain(name: str) -> str:
    return name.strip().lower()


def _without_region(name: str) -> str:
    """The "de" of "de-AT" or "deu_Latn". Any other name stays, as "src_id" does."""
    plain = _plain(name)
    return (
        code if _LANGUAGE_TAG.fullmatch(plain) and len(code := language_code(plain)) == 2 else plain
    )
