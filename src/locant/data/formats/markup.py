"""Streams the units of an XML file, with limits on nesting and no entities of the file's own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, NoReturn, TypeVar
from xml.parsers import expat

from locant.data.formats.text import MAX_NESTING, fault, raw_lines

_Unit = TypeVar("_Unit")


class XmlReader(ABC, Generic[_Unit]):
    """Yields what a subclass adds to `complete`: each unit, after its first line's number."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.parser = expat.ParserCreate("utf-8")
        self.parser.StartElementHandler = self._open
        self.parser.EndElementHandler = self._close
        self.parser.CharacterDataHandler = self._text
        self.parser.EntityDeclHandler = self.parser.SkippedEntityHandler = self._entity
        self.segment: list[str] | None = None  # collects the text, while it is a list
        self.complete: list[tuple[int, _Unit]] = []
        self._depth = 0

    def __iter__(self) -> Iterator[tuple[int, _Unit]]:
        try:
            for line in raw_lines(self.path):
                # XML would read a stray CR as a line end.
                self.parser.Parse(line.replace("\r", " ") + "\n")
                yield from self.complete
                self.complete = []
            self.parser.Parse("", True)
            yield from self.complete
        except expat.ExpatError as error:
            cause = f"broken XML ({expat.ErrorString(error.code)})"
            raise fault(self.path, error.lineno, cause) from None

    @abstractmethod
    def opened(self, tag: str, attributes: dict[str, str]) -> None: ...

    @abstractmethod
    def closed(self, tag: str) -> None: ...

    def refuse(self, cause: str) -> NoReturn:
        raise fault(self.path, self.parser.CurrentLineNumber, cause)

    def _open(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            self.refuse(f"nested deeper than the limit of {MAX_NESTING} levels")
        self.opened(tag, attributes)

    def _close(self, tag: str) -> None:
        self._depth -= 1
        self.closed(tag)

    def _text(self, text: str) -> None:
        if self.segment is not None:
            self.segment.append(text)

    def _entity(self, name: str, *_: object) -> None:
        self.refuse(f"the entity {name!r} is refused: only XML's own five are read")
