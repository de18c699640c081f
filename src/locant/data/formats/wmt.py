"""WMT test sets: SGML with one language a file, and XML with all of them in one."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from locant.data.formats.markup import XmlReader
from locant.data.formats.sides import Side
from locant.data.formats.text import fault, raw_lines
from locant.system.terminal import note_once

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
    """Each segment's document, by its number in the file."""
    chosen = (_choose(path, line, versions, side) for line, versions in _Documents(path))
    return [str(number) for number, each in enumerate(chosen, start=1) for _ in each.segments]


def require_same_segments(paths: Sequence[Path]) -> None:
    for path in paths[1:]:
        both = zip(_sgml_segments(paths[0]), _sgml_segments(path), strict=False)
        for (_, _, expected, _), (line, _, place, _) in both:
            if place != expected:
                raise fault(path, line, f"{place} stands where {paths[0]} has {expected}")


def _sgml_segments(path: Path) -> Iterator[tuple[int, str, str, str]]:
    """Yields line, document, place and text by pattern: an XML parser refuses the bare &."""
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
