"""Tells of the characters that a published vocabulary does not pass on to its model."""

from collections.abc import Callable

from locant.system.terminal import warn

_MOST_WARNINGS = 5


class LostCharacters:
    """Warns once of each character that `read_as` turns into other text, or into none."""

    def __init__(self, read_as: Callable[[str], str]) -> None:
        self._read_as, self._warnings = read_as, 0
        self._seen: set[str] = set()

    def check(self, text: str) -> None:
        for character in sorted(set(text) - self._seen):
            self._seen.add(character)
            if self._warnings == _MOST_WARNINGS or character.isspace():
                continue
            if (read := self._read_as(character)) != character:
                self._warnings += 1
                loss = f"reads {character!r} as {read!r}" if read else f"lacks {character!r}"
                at = text.index(character)
                last = " No more of these are listed." * (self._warnings == _MOST_WARNINGS)
                warn(f"the vocabulary {loss}, as in {text[max(0, at - 30) : at + 30]!r}.{last}")
