"""Copies a TFDS split into the cache as text, once: its own files are ten times slower to read."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from locant.data.cache import cached
from locant.data.corpora.tfds.builder import open_builder, prepare
from locant.errors import InputError, unknown
from locant.files import file_hash
from locant.terminal import progress_bar

_TEXT, _HASH = "pairs.txt", "sha256"


def find(name: str, source_lang: str, target_lang: str) -> Path:
    """`name` is DATASET/CONFIG:SPLIT. The config's own direction does not matter."""
    dataset, _, split = name.rpartition(":")
    if not (dataset and split.isidentifier()):
        raise InputError(f"tfds:{name} is not of the form tfds:wmt14_translate/de-en:train.")
    builder = open_builder(dataset)
    if source_lang == target_lang:
        raise InputError(f"data.source_lang and data.target_lang are both {source_lang}.")
    # Before a download of gigabytes, where the dataset can tell.
    features = builder.info.features
    languages = getattr(features, "languages", None)
    if not (languages or {"translations", "source_sentence", "dst"} & set(features.keys())):
        raise InputError(f"{dataset} is not a translation set.")
    if languages:
        for language in {source_lang, target_lang} - set(languages):
            raise unknown(f"language of {dataset}", language, languages)
    prepare(builder, dataset)
    if split not in builder.info.splits:
        raise unknown(f"split of {dataset}", split, builder.info.splits)
    info = builder.info.splits[split]

    def write(folder: Path) -> None:
        with (
            (folder / _TEXT).open("w", encoding="utf-8", newline="\n") as file,
            progress_bar(f"Reading tfds:{name}", info.num_examples) as show,
        ):
            done = 0
            for done, record in enumerate(split_records(builder, split), start=1):
                texts = _by_language(record, builder)
                if source_lang in texts and target_lang in texts:
                    file.write(f"{_line(texts[source_lang])}\n{_line(texts[target_lang])}\n")
                if done % 1000 == 0:
                    show(done, f"{done:,} pairs")
            if done != info.num_examples:
                raise InputError(f"{builder.data_dir} is damaged: its {split} split is cut short.")
            if not file.tell():
                raise InputError(f"tfds:{name} has no pair of {source_lang} and {target_lang}.")
        (folder / _HASH).write_text(file_hash(folder / _TEXT))

    files = [
        (str(path), path.stat().length, path.stat().mtime) for path in split_files(builder, split)
    ]
    return cached("tfds", [files, source_lang, target_lang], write)


def read(folder: Path) -> Iterator[tuple[str, str]]:
    with (folder / _TEXT).open(encoding="utf-8", newline="\n") as file:
        for source, target in zip(file, file, strict=True):
            yield source[:-1], target[:-1]


def content_hash(folder: Path) -> str:
    return (folder / _HASH).read_text()


def split_files(builder: Any, split: str) -> list[Any]:
    paths = builder.info.splits[split].filepaths
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{missing[0]} is missing. Remove {builder.data_dir} to build it again.")
    return paths


def split_records(builder: Any, split: str) -> Iterator[dict[str, Any]]:
    if builder.info.file_format.value != "tfrecord":
        return iter(builder.as_data_source(split=split))
    serialised = (record for path in split_files(builder, split) for record in _tfrecords(path))
    return map(builder.info.features.deserialize_example_np, serialised)


def _tfrecords(path: Any) -> Iterator[bytes]:
    """What TensorFlow prepared earlier, and TFDS cannot read without it.

    A record is its length, a checksum, its bytes and another checksum.
    """
    with path.open("rb") as file:
        while len(header := file.read(12)) == 12:
            size, _ = struct.unpack("<QI", header)
            if size > 1 << 30 or len(content := file.read(size + 4)) < size + 4:
                return
            yield content[:size]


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
    """As the readers of files leave a sentence."""
    return text.decode().removeprefix("\ufeff").strip().replace("\n", " ")
