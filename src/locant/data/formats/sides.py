"""Finds the column or field that holds the source, the target or a system's output."""

import re
from collections.abc import Sequence
from itertools import product
from typing import Literal, NamedTuple

from locant.data.formats.text import composed
from locant.data.languages import language_code

_ROLE_NAMES = {
    "source": ("source", "src", "prompt", "question", "src_text"),
    "target": (
        *("target", "tgt", "trg", "reference", "ref"),
        *("answer", "completion", "answers", "tgt_text"),
    ),
    "hypothesis": ("hypothesis", "hyp", "target", "tgt", "trg"),
}
# Beside one of these fields, a question is not the whole prompt.
_PARTS_OF_A_PROMPT = {"context", "passage", "choices", "options"}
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
    """Which side of a parallel corpus to read, and how."""

    role: Literal["source", "target", "hypothesis"]
    language: str = ""  # empty where the command does not know it
    column: str = ""  # its entry in data.columns: a name, or a number from 1
    verbatim: bool = False  # keeps spaces and line breaks, as prompts and answers need
    unquote: bool = True  # data.unquote

    @property
    def number(self) -> int | None:
        """The index from 0 of its column, if data.columns gives a number."""
        return int(self.column) - 1 if self.column.isdecimal() else None

    @property
    def language_names(self) -> list[str]:
        code = self.language.lower()
        return [name for name in (code, _LANGUAGE_NAMES.get(code)) if name]

    @property
    def names(self) -> list[str]:
        """The names that its column may have, in order of preference.

        A language is preferred, since beside `en` and `de`, `source` names a pair's origin.
        """
        chosen = [_plain(self.column)] if self.column and self.number is None else []
        roles = _ROLE_NAMES[self.role]
        if self.role == "hypothesis":
            return [*chosen, *roles, *self.language_names]
        return [*chosen, *self.language_names, *roles]

    def index_in(self, header: Sequence[str]) -> int | None:
        """The index of the column with its name. Raises ValueError if two columns have it."""
        for name, spelling in product(self.names, (_plain, _without_region)):
            cells = [spelling(cell) for cell in header]
            if cells.count(name) > 1:
                raise ValueError(f"two columns are named {name!r}")
            if name in cells:
                return cells.index(name)
        return None


def named_columns(header: Sequence[str], sides: Sequence[Side]) -> list[int]:
    """The index of each side's column, by name. Raises ValueError, with the cause."""
    found, names = [], list(map(_plain, header))
    # A file that has none of the names in data.columns, such as a dev set, is read as usual.
    chosen = [side.column for side in sides if side.column]
    missing = [name for name in chosen if _plain(name) not in names]
    if 0 < len(missing) < len(chosen):
        held = ", ".join(header)
        raise ValueError(f"data.columns names {missing[0]!r}, but the names are {held}")
    for side in sides:
        if (index := side.index_in(header)) is None:
            remedy = "Rename it, or set data.columns" if len(sides) > 1 else "Rename it"
            if not side.language:
                remedy = "To choose one by language, pass --target-lang"
            raise ValueError(
                f"the {side.role} needs a column named one of {', '.join(side.names)}, "
                f"but the names are {', '.join(header)}. {remedy}"
            )
        if index in found:
            raise ValueError(f"source and target would both be the column {header[index]!r}")
        others = _PARTS_OF_A_PROMPT.intersection(names)
        if others and names[index] == "question" != _plain(side.column):
            raise ValueError(
                f"the question would be read without its {min(others)}. Join them in a field "
                "named prompt, or set data.columns=question,answer to read the question alone"
            )
        found.append(index)
    return found


def numbered_columns(header: Sequence[str], sides: Sequence[Side]) -> list[int] | None:
    """The indices that data.columns gives as numbers, if the table has that many columns.

    Raises ValueError if the header has a side's language above another column.
    """
    found = [side.number for side in sides if side.number is not None]
    if not found or max(found) >= len(header):
        return None
    names = list(map(_without_region, header))
    for side, index in zip(sides, found, strict=True):
        if names[index] not in side.language_names and set(names) & set(side.language_names):
            raise ValueError(
                f"data.columns makes column {index + 1} the {side.role}, but another column is "
                f"named for {side.language}. Give data.columns by name, or change the languages"
            )
    return found


def is_header(row: Sequence[str], sides: Sequence[Side]) -> bool:
    """Whether the row names columns, even if they are not the wanted ones."""
    cells = [_without_region(cell) for cell in row]
    wanted = {_without_region(name) for side in sides for name in side.names}
    known = wanted.union(*_ROLE_NAMES.values(), _LANGUAGE_NAMES, _LANGUAGE_NAMES.values())
    if len(set(cells) & known) >= 2:
        return True
    # One known name is enough, if all cells differ and none looks like a sentence.
    labels = all(cell in wanted or re.fullmatch(r"[\w-]*", cell) for cell in cells)
    return bool(set(cells) & wanted) and labels and len(set(map(_plain, row))) == len(row)


def _plain(name: str) -> str:
    return composed(name).strip().lower()


def _without_region(name: str) -> str:
    """Gives "de" for "de-AT" or "deu_Latn". Any other name, such as "src_id", is kept."""
    plain = _plain(name)
    is_tag = _LANGUAGE_TAG.fullmatch(plain) and len(language_code(plain)) == 2
    return language_code(plain) if is_tag else plain
