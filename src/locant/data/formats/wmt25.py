"""WMT25's JSON Lines: a document to a record, with every language pair in one file.

A blank line separates a document's paragraphs, and each paragraph is one segment.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from locant.data.formats.records import Record, json_examples, text_of
from locant.data.formats.sides import Side
from locant.data.formats.text import peek
from locant.data.languages import language_code
from locant.errors import InputError
from locant.nouns import count_of
from locant.system.terminal import note_once

_ID_SEPARATOR = "_#_"  # a doc_id begins with its language pair, as in cs-de_DE_#_news_#_...


class _Document(NamedTuple):
    id: str
    languages: tuple[str, str]  # either is empty if the record does not say
    is_test_suite: bool
    paragraphs: dict[str, list[str]]  # for each role whose text the record holds


def is_wmt25(path: Path) -> bool:
    """Whether a JSON file holds WMT25's test set, its human evaluation or a system's output."""
    start = peek(path).lower()
    if not any(f'"{field}"' in start for field in ("doc_id", "src_text", "refs", "scores")):
        return False
    record = next(json_examples(path, [], dict))
    if "src_text" in record:
        has_systems = isinstance(record.get("tgt_text"), dict)
        return has_systems or "refs" in record or "collection_id" in record
    return "hypothesis" in record and _ID_SEPARATOR in str(record.get("doc_id"))


def read_wmt25(path: Path, sides: Sequence[Side]) -> Iterator[Sequence[str]]:
    for document in _documents(path, sides):
        yield from zip(*(document.paragraphs[side.role] for side in sides), strict=True)


def wmt25_documents(path: Path, sides: Sequence[Side]) -> list[str]:
    """The id of each segment's document."""
    return [each.id for each in _documents(path, sides) for _ in each.paragraphs[sides[0].role]]


def _documents(path: Path, sides: Sequence[Side]) -> list[_Document]:
    """The documents of the one language pair that the sides ask for."""
    everything = list(json_examples(path, [], _document))
    complete = [each for each in everything if all(side.role in each.paragraphs for side in sides)]
    found = [each for each in complete if all(_has_language(each, side) for side in sides)]
    if not found:
        wanted = " and a ".join(f"{side.language} {side.role}".strip() for side in sides)
        raise InputError(
            f"{path} has no document with a {wanted}. The language pairs that have such texts "
            f"are: {', '.join(_pairs(complete)) or 'none'}."
        )
    if len(pairs := _pairs(found)) > 1:
        raise InputError(
            f"{path} holds several language pairs that fit: {', '.join(pairs)}. Name the "
            "languages in full, or keep one pair's lines in a separate file."
        )
    # WMT scores the general collection alone. Its test suites are scored separately.
    found = [each for each in found if not each.is_test_suite] or found
    if others := sum(each.languages == found[0].languages for each in everything) - len(found):
        left_out = count_of(others, "documents")
        note_once(f"{path}: left out {left_out} from test suites or without a reference.")
    return found


def _pairs(documents: Sequence[_Document]) -> list[str]:
    return sorted({"-".join(document.languages) for document in documents})


def _has_language(document: _Document, side: Side) -> bool:
    code = document.languages[side.role != "source"].lower()
    return not code or side.language.lower().replace("-", "_") in ("", code, language_code(code))


def _document(record: Record) -> _Document:
    name = str(record.get("doc_id", ""))
    pair = name.partition(_ID_SEPARATOR)[0] if _ID_SEPARATOR in name else ""
    source, _, target = pair.partition("-")
    languages = str(record.get("src_lang") or source), str(record.get("tgt_lang") or target)
    fields = {
        "source": ("src_text", record.get("src_text")),
        "target": ("refs", _first_reference(record)),
        "hypothesis": ("hypothesis", record.get("hypothesis")),
    }
    texts = {role: text_of(text, key) for role, (key, text) in fields.items() if text is not None}
    paragraphs = {role: text.strip().split("\n\n") for role, text in texts.items()}
    if len(set(map(len, paragraphs.values()))) > 1:  # the paragraphs do not align
        paragraphs = {role: [text] for role, text in texts.items()}
    is_test_suite = "suite" in str(record.get("collection_id")).lower()
    return _Document(name, languages, is_test_suite, paragraphs)


def _first_reference(record: Record) -> object:
    """The text of refs.refA.ref, or in the human evaluation that of tgt_text.refA."""
    versions = record.get("refs") or record.get("tgt_text")
    if not isinstance(versions, dict):
        return None
    first = versions.get(min((name for name in versions if name.startswith("ref")), default=""))
    return (first.get("ref") if isinstance(first, dict) else first) or None
