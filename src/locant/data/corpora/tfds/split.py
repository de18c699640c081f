"""One split of any TFDS dataset, record by record."""

import importlib
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

from locant.data.cache import cached
from locant.data.corpora.tfds.builder import load_tfds, open_builder, prepare
from locant.errors import InputError, unknown
from locant.system.terminal import counted

# TFDS does not find its older datasets until their package is imported.
_PACKAGES = "text", "summarization", "image", "image_classification"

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

        `convert` gives a record's bytes for each of the files `names`, and depends on `key`.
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
