"""Corpora in markup: WMT's SGML with a file for each language, WMT's XML, and OPUS's TMX."""

import functools
import html
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NoReturn, TypeVar
from xml.parsers import expat

from locant.data.formats.sides import Side, named_columns
from locant.data.formats.text import MAX_NESTING, fault, raw_lines
from locant.errors import InputError
from locant.system.terminal import note_once

_Unit = TypeVar("_Unit")


class XmlReader(ABC, Generic[_Unit]):
    """Streams the units that a subclass adds to `complete`, each with its first line's number.

    Nesting is limited, and a file may not declare entities.
    """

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


_SEGMENT_START = re.compile(r"(<seg\b[^<>]*>)", re.IGNORECASE)
_SEGMENT_END = re.compile(r"</seg\s*>", re.IGNORECASE)
_DOCUMENT_ID = re.compile(r"""\bdocid=["']?([^"'>]*)""", re.IGNORECASE)
_SEGMENT_ID = re.compile(r"""\bid=["']?([^"'>\s]*)""", re.IGNORECASE)
_REFERENCE = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")


def read_sgml(path: Path) -> Iterator[str]:
    return (text for *_, text in _sgml_segments(path))


def sgml_documents(path: Path) -> list[str]:
    return [document for _, document, _, _ in _sgml_segments(path)]


def xml_documents(path: Path, side: Side) -> list[str]:
    """The number of each segment's document."""
    chosen = (_choose(path, line, versions, side) for line, versions in _Documents(path))
    return [str(number) for number, each in enumerate(chosen, start=1) for _ in each.segments]


def require_same_segments(paths: Sequence[Path]) -> None:
    """Refuses SGML files whose segments differ in their ids or their order."""
    for path in paths[1:]:
        both = zip(_sgml_segments(paths[0]), _sgml_segments(path), strict=False)
        for (_, _, expected, _), (line, _, place, _) in both:
            if place != expected:
                raise fault(path, line, f"{place} stands where {paths[0]} has {expected}")


def _sgml_segments(path: Path) -> Iterator[tuple[int, str, str, str]]:
    """Yields each segment's line, document, id in words and text.

    It uses regular expressions, since an XML parser would refuse the bare & in these files.
    """
    document = ""
    for number, line in enumerate(raw_lines(path), start=1):
        before, *parts = _SEGMENT_START.split(line)
        if len(parts) != 2 * len(_SEGMENT_END.findall(line)):
            raise fault(path, number, "a <seg> must open and close on one line")
        document = "".join(_DOCUMENT_ID.findall(before)) or document
        for tag, rest in zip(parts[::2], parts[1::2], strict=True):
            text = _REFERENCE.sub(lambda m: html.unescape(m[0]), _SEGMENT_END.split(rest)[0])
            place = f"segment {''.join(_SEGMENT_ID.findall(tag))} of {document!r}"
            yield number, document, place, text


def read_xml(path: Path, sides: Sequence[Side]) -> Iterator[list[str]]:
    documents = _Documents(path)
    labels: list[str] = []
    for line, versions in documents:
        chosen = [_choose(path, line, versions, side) for side in sides]
        labels = labels or [version.label for version in chosen]
        chosen = [next((v for v in versions if v.label == label), chosen[0]) for label in labels]
        if [version.label for version in chosen] != labels:
            raise fault(path, line, f"the document lacks one of {' and '.join(labels)}")
        if len(set(labels)) < len(labels):
            raise fault(path, line, f"source and target would both be {labels[0]}")
        if any(version.segments.keys() != chosen[0].segments.keys() for version in chosen):
            raise fault(path, line, f"{' and '.join(labels)} have different segment ids")
        for key in chosen[0].segments:
            yield ["".join(version.segments[key]) for version in chosen]


@dataclass
class _Version:
    """A document's source, or one reference or system output."""

    tag: str
    attributes: dict[str, str]
    segments: dict[str, list[str]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        maker = self.attributes.get("translator") or self.attributes.get("system")
        return f"<{' '.join(filter(None, [self.tag, self.attributes.get('lang'), maker]))}>"


def _choose(path: Path, line: int, versions: list[_Version], side: Side) -> _Version:
    usual = {"source": "src", "target": "ref", "hypothesis": "hyp"}[side.role]
    # The languages decide, so that a de-fr file also serves fr-de.
    tags = [usual, "src", "ref"] if side.language and usual != "hyp" else [usual]
    for tag in tags:
        found = [
            version
            for version in versions
            if version.tag == tag
            and side.language.lower() in ("", version.attributes.get("lang", "").lower())
        ]
        if len(found) > 1 and tag == "hyp":
            raise fault(path, line, "it holds several systems' outputs. Give one as plain text")
        if len(found) > 1:
            note_once(f"{path}: has several references. Only the first is read.")
        if found:
            return found[0]
    held = ", ".join(version.label for version in versions) or "nothing"
    raise fault(path, line, f"the document has no {side.language or side.role} text, only {held}")


class _Documents(XmlReader[list[_Version]]):
    """Streams each <doc> as its first line and its versions."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.line = 0
        self.versions: list[_Version] = []

    def opened(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "doc":
            self.line, self.versions = self.parser.CurrentLineNumber, []
        elif tag in ("src", "ref", "hyp", "supplemental"):
            self.versions.append(_Version(tag, attributes))
        elif tag == "seg":
            if not self.versions:
                self.refuse("a <seg> outside <src>, <ref> and <hyp>")
            segments = self.versions[-1].segments
            key = attributes.get("id", str(len(segments) + 1))
            if key in segments:
                self.refuse(f"a second <seg> with id {key}")
            self.segment = segments[key] = []

    def closed(self, tag: str) -> None:
        if tag == "seg":
            self.segment = None
        elif tag == "doc":
            self.complete.append((self.line, self.versions))
            self.versions = []


# These TMX elements hold the original's formatting codes, which are not part of the sentence.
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


_place = functools.lru_cache(Side.index_in)  # most units have the same languages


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
