"""A TFDS split of translations, as lines of text in the cache."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from locant.data.corpora.tfds.split import Split
from locant.data.formats.text import composed
from locant.errors import InputError, unknown

_TEXT = "pairs.txt"


def find(name: str, source_lang: str, target_lang: str) -> Path:
    """The folder with the split's pairs. The direction in the config's name does not matter."""
    source = Split(name)
    if source_lang == target_lang:
        raise InputError(f"data.source_lang and data.target_lang are both {source_lang}.")
    # These checks come first, to spare the user a download of gigabytes.
    features = source.builder.info.features
    languages = getattr(features, "languages", None)
    if not (languages or {"translations", "source_sentence", "dst"} & set(features.keys())):
        raise InputError(f"{source.dataset} is not a translation set.")
    if languages and (missing := {source_lang, target_lang} - set(languages)):
        raise unknown(f"language of {source.dataset}", min(missing), languages)
    source.prepare()

    def convert(record: dict[str, Any]) -> list[bytes]:
        texts = _by_language(record, source.builder)
        if source_lang not in texts or target_lang not in texts:
            return [b""]
        return [f"{_line(texts[source_lang])}\n{_line(texts[target_lang])}\n".encode()]

    folder = source.export([_TEXT], convert, source_lang, target_lang)
    if not (folder / _TEXT).stat().st_size:
        raise InputError(f"{source.name} has no pair of {source_lang} and {target_lang}.")
    return folder


def read(folder: Path) -> Iterator[tuple[str, str]]:
    with (folder / _TEXT).open(encoding="utf-8", newline="\n") as file:
        for source, target in zip(file, file, strict=True):
            yield source[:-1], target[:-1]


def _by_language(record: dict[str, Any], builder: Any) -> dict[str, bytes]:
    if "translations" in record:  # ted_multi_translate
        languages, texts = (record["translations"][key] for key in ("language", "translation"))
        return dict(zip(map(bytes.decode, languages), texts, strict=True))
    if "source_sentence" in record:  # tatoeba
        sides = "source", "target"
        return {record[f"{s}_language"].decode(): record[f"{s}_sentence"] for s in sides}
    if "dst" in record:  # mtnt
        config = builder.builder_config
        return {config.src_lang: record["src"], config.dst_lang: record["dst"]}
    return record


def _line(text: bytes) -> str:
    """The sentence composed, stripped and on one line, as it would be read from a file."""
    return composed(text.decode()).removeprefix("\ufeff").strip().replace("\n", " ")
