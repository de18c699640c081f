"""Translation memories in TMX, as OPUS publishes its corpora."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from locant.data.formats.markup import XmlReader
from locant.data.formats.sides import Side, named_columns
from locant.data.formats.text import fault
from locant.errors import InputError

# These hold the codes of the original's formatting, and none of the sentence.
_CODES = "bpt", "ept", "it", "ph", "ut"

_Variants = list[tuple[str, list[str]]]  # a unit's languages, each with the parts of its text


def read_tmx(path: Path, sides: Sequence[Side]) -> Iterator[list[str]]:
    """Yields the sides' texts for each unit. A language that a unit lacks is blank."""
    seen: dict[str, None] = {}
    for line, variants in _Units(path):
        languages = tuple(language for language, _ in variants)
        seen |= dict.fromkeys(languages)
        try:
            places = [_place(side, languages) for side in sides]
        except ValueError as error:
            raise fault(path, line, str(error)) from None
        yield ["" if place is None else "".join(variants[place][1]) for place in places]
    if not seen:
        return
    try:
        named_columns(list(seen), sides)
    except ValueError as error:
        raise InputError(f"{path}, whose languages are its columns: {error}.") from None


_place = functools.lru_cache(Side.index_in)  # unit after unit has the same languages


class _Units(XmlReader[_Variants]):
    """Streams each <tu> as its first line and its variants."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.line = 0
        self.variants: _Variants = []
        self.outer: list[list[str] | None] = []  # where the text went before each open element

    def opened(self, tag: str, attributes: dict[str, str]) -> None:
        self.outer.append(self.segment)
        if tag == "tu":
            self.line, self.variants = self.parser.CurrentLineNumber, []
        elif tag == "tuv":
            self.variants.append((attributes.get("xml:lang", attributes.get("lang", "")), []))
        elif tag == "seg":
            if not self.variants:
                self.refuse("a <seg> outside <tuv>")
            self.segment = self.variants[-1][1]
        elif tag in _CODES:
            self.segment = None

    def closed(self, tag: str) -> None:
        self.segment = self.outer.pop()
        if tag == "tu":
            self.complete.append((self.line, self.variants))
            self.variants = []
