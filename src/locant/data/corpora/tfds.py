"""Reads splits of tensorflow-datasets (TFDS), which is imported only when one is named."""

import importlib
import io
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np
from jaxtyping import Int32, UInt8

from locant.data.cache import cached, mapped
from locant.data.corpora.tfds_builder import load_tfds, open_builder, prepare
from locant.data.formats.text import composed
from locant.errors import InputError, unknown
from locant.system.terminal import counted

# TFDS does not find its older datasets until their package is imported.
_PACKAGES = "text", "summarization", "image", "image_classification"
_PAIRS_FILE = "pairs.txt"

_Example = TypeVar("_Example")


class Split:
    """The split named DATASET[/CONFIG]:SPLIT.

    Nothing is downloaded before `prepare`, so the features can be checked first.
    """

    def __init__(self, name: str) -> None:
        self.name = f"tfds:{name}"
        self.dataset, _, self.split = name.rpartition(":")
        if not (self.dataset and self.split.isidentifier()):
            raise InputError(f"{self.name} is not of the form tfds:NAME[/CONFIG]:SPLIT.")
        library = load_tfds().__name__
        for package in _PACKAGES:
            importlib.import_module(f"{library}.{package}")
        self.builder = open_builder(self.dataset)

    def feature(self, name: str, kind: str) -> Any:
        """The feature `name`, which must be of the class `kind` in tfds.features."""
        import tensorflow_datasets as tfds

        features = dict(self.builder.info.features.items())
        if not isinstance(features.get(name), getattr(tfds.features, kind)):
            held = ", ".join(f"{key} ({type(f).__name__})" for key, f in features.items())
            raise InputError(
                f"this task needs the feature {name} ({kind}), but {self.dataset} has {held}."
            )
        return features[name]

    def prepare(self) -> None:
        prepare(self.builder, self.dataset)
        if self.split not in self.builder.info.splits:
            raise unknown(f"split of {self.dataset}", self.split, self.builder.info.splits)

    def fingerprint(self) -> list[Any]:
        return [(str(path), path.stat().length, path.stat().mtime) for path in self._files()]

    def examples(self, convert: Callable[[dict[str, Any]], _Example]) -> Iterator[_Example]:
        """Yields each record converted. A ValueError from `convert` gets the record's number."""
        done = 0
        for done, record in enumerate(self._records(), start=1):
            try:
                yield convert(record)
            except ValueError as error:
                raise InputError(f"{self.name}, record {done}: {error}.") from None
        if done != self.builder.info.splits[self.split].num_examples:
            folder = self.builder.data_dir
            raise InputError(f"{folder} is corrupt: its {self.split} split is cut short.")
        if not done:
            raise InputError(f"no examples in {self.name}.")

    def export(
        self, names: Sequence[str], convert: Callable[[dict[str, Any]], Sequence[bytes]], *key: str
    ) -> Path:
        """Copies the split into the cache once, as TFDS's files are ten times slower to read.

        `convert` gives a record's bytes for each of the files `names`. Any option that it depends
        on must be in the cache `key`.
        """

        def write(folder: Path) -> None:
            total = self.builder.info.splits[self.split].num_examples
            with ExitStack() as stack:
                files = [stack.enter_context((folder / name).open("wb")) for name in names]
                for parts in counted(self.examples(convert), f"Reading {self.name}", total):
                    for file, part in zip(files, parts, strict=True):
                        file.write(part)

        return cached("tfds", [self.fingerprint(), names, key], write)

    def _files(self) -> list[Any]:
        paths, folder = self.builder.info.splits[self.split].filepaths, self.builder.data_dir
        if missing := [path for path in paths if not path.exists()]:
            raise InputError(f"{missing[0]} is missing. Remove {folder} to build it again.")
        return paths

    def _records(self) -> Iterator[dict[str, Any]]:
        files, file_format = self._files(), self.builder.info.file_format.value
        if not (read := {"parquet": _parquet_records, "tfrecord": _tfrecords}.get(file_format)):
            return iter(self.builder.as_data_source(split=self.split))
        serialised = (record for path in files for record in read(path))
        return map(self.builder.info.features.deserialize_example_np, serialised)


def class_of(record: dict[str, Any]) -> int:
    if record["label"] < 0:
        raise ValueError("it has no label, so this split can be neither trained on nor scored")
    return int(record["label"])


def _parquet_records(path: Any) -> Iterator[bytes]:
    """Yields the records of a file that `prepare` wrote. A corrupt one ends early."""
    import pyarrow.parquet

    with path.open("rb") as file, suppress(pyarrow.ArrowInvalid):
        for batch in pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=1024):
            yield from batch.column(0).to_pylist()


def _tfrecords(path: Any) -> Iterator[bytes]:
    """Yields the records of a file that TensorFlow prepared, which TFDS cannot read without it.

    A record is its length, a checksum, its bytes and another checksum.
    """
    with path.open("rb") as file:
        while len(header := file.read(12)) == 12:
            size, _ = struct.unpack("<QI", header)
            if size > 1 << 30 or len(content := file.read(size + 4)) < size + 4:
                return
            yield content[:size]


def export_translations(name: str, source_lang: str, target_lang: str) -> Path:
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

    folder = source.export([_PAIRS_FILE], convert, source_lang, target_lang)
    if not (folder / _PAIRS_FILE).stat().st_size:
        raise InputError(f"{source.name} has no pair of {source_lang} and {target_lang}.")
    return folder


def read_translations(folder: Path) -> Iterator[tuple[str, str]]:
    with (folder / _PAIRS_FILE).open(encoding="utf-8", newline="\n") as file:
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


def read_images(
    name: str,
) -> tuple[UInt8[np.ndarray, "n height width channels"], Int32[np.ndarray, " n"], list[str]]:
    """The pixels, the labels and the classes' names. The arrays are memory-mapped."""
    source = Split(name)
    image = source.feature("image", "Image")
    source.feature("label", "ClassLabel")
    if None in (shape := tuple(image.shape)) or image.np_dtype != np.uint8:
        raise InputError(
            f"the images must be uint8 and of one size, but those of {source.dataset} are "
            f"{np.dtype(image.np_dtype)} of shape {shape}."
        )
    _prepare_images(source)

    def convert(record: dict[str, Any]) -> tuple[bytes, bytes]:
        if record["image"].shape != shape:
            raise ValueError(f"the image has the shape {record['image'].shape}, not {shape}")
        return record["image"].tobytes(), np.int32(class_of(record)).tobytes()

    folder = source.export(["pixels", "labels"], convert)
    return (
        mapped(folder / "pixels", np.uint8).reshape(-1, *shape),
        mapped(folder / "labels", np.int32),
        list(source.feature("label", "ClassLabel").names),  # known only after `prepare`
    )


def _prepare_images(source: Split) -> None:
    """Prepares the split with Pillow, where TFDS would compress the pixels with TensorFlow."""
    from tensorflow_datasets.core.features import image_feature

    try:
        from PIL import Image
    except ImportError:
        raise InputError("images from TFDS need Pillow: pip install 'locant[images]'") from None

    def encode(encoder: Any, pixels: UInt8[np.ndarray, "height width channels"]) -> bytes:
        image_feature._validate_np_array(pixels, encoder.shape, encoder.np_dtype)
        file = io.BytesIO()
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.save(file, encoder.encoding_format, quality=95)  # TensorFlow's default for JPEG
        return file.getvalue()

    with patch.object(image_feature._ImageEncoder, "_encode_image", encode):
        source.prepare()
