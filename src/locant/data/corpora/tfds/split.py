"""One split of any TFDS dataset, record by record."""

import importlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from locant.data.corpora.tfds.builder import load_tfds, open_builder, prepare
from locant.data.corpora.tfds.export import split_files, split_records
from locant.errors import InputError, unknown

# TFDS does not find its older datasets, GLUE among them, until their package is imported.
_PACKAGES = "text", "summarization", "image", "image_classification"

_Example = TypeVar("_Example")


class Split:
    """Nothing is downloaded before `prepare`, so the features can be checked first."""

    def __init__(self, name: str) -> None:
        """`name` is DATASET[/CONFIG]:SPLIT."""
        self.name = f"tfds:{name}"
        self.dataset, _, self.split = name.rpartition(":")
        if not (self.dataset and self.split.isidentifier()):
            raise InputError(f"{self.name} is not of the form tfds:NAME[/CONFIG]:SPLIT.")
        library = load_tfds().__name__
        for package in _PACKAGES:
            importlib.import_module(f"{library}.{package}")
        self.builder = open_builder(self.dataset)

    def feature(self, name: str, kind: str) -> Any:
        """`kind` is the name of a class in tfds.features."""
        import tensorflow_datasets as tfds

        features = dict(self.builder.info.features.items())
        if not isinstance(features.get(name), getattr(tfds.features, kind)):
            held = ", ".join(f"{key} ({type(own).__name__})" for key, own in features.items())
            raise InputError(
                f"this task needs the feature {name} ({kind}), but {self.dataset} has {held}."
            )
        return features[name]

    def prepare(self) -> None:
        prepare(self.builder, self.dataset)
        if self.split not in self.builder.info.splits:
            raise unknown(f"split of {self.dataset}", self.split, self.builder.info.splits)

    def fingerprint(self) -> list[Any]:
        files = split_files(self.builder, self.split)
        return [(str(path), path.stat().length, path.stat().mtime) for path in files]

    def examples(self, convert: Callable[[dict[str, Any]], _Example]) -> Iterator[_Example]:
        """A ValueError from `convert` gets the record's number."""
        split_files(self.builder, self.split)
        done = 0
        for done, record in enumerate(split_records(self.builder, self.split), start=1):
            try:
                yield convert(record)
            except ValueError as error:
                raise InputError(f"{self.name}, record {done}: {error}.") from None
        if done != self.builder.info.splits[self.split].num_examples:
            folder = self.builder.data_dir
            raise InputError(f"{folder} is damaged: its {self.split} split is cut short.")
        if not done:
            raise InputError(f"no examples in {self.name}.")


def class_of(record: dict[str, Any]) -> int:
    if record["label"] < 0:
        raise ValueError("it has no label, so this split can be neither trained on nor scored")
    return int(record["label"])
