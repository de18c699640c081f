"""Labelled images of one size."""

import hashlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int32, UInt8

from locant.config.schema import DataConfig
from locant.data.corpora.sources import IMAGES, family_and_split, named_set, not_found
from locant.data.corpora.tfds import pictures
from locant.data.corpus import Corpus, Pair
from locant.data.dataset import Dataset
from locant.data.splits import Tally, TrainingSplit, open_splits
from locant.errors import InputError


class Images(NamedTuple):
    pixels: UInt8[np.ndarray, "n height width channels"]
    labels: Int32[np.ndarray, " n"]
    names: list[str]  # of the classes

    def where(self, chosen: Bool[np.ndarray, " n"]) -> "Images":
        return Images(self.pixels[chosen], self.labels[chosen], self.names)


def read(name: str) -> Images:
    family, split = family_and_split(name)
    if family == "tfds":
        return Images(*pictures.read(split))
    if reader := named_set(name, IMAGES):
        return Images(*reader.read(split))
    raise not_found(name, IMAGES, "It names no images, as tfds:mnist:train or digits:train would")


def stored(images: Images) -> list[Pair]:
    """The images as a run keeps them: only a hash of each, beside its label."""
    return [
        Pair(hashlib.blake2b(pixels.tobytes(), digest_size=8).hexdigest(), images.names[label])
        for pixels, label in zip(images.pixels, images.labels, strict=True)
    ]


def prepare(data: DataConfig) -> Dataset[dict[str, Images]]:
    """Reads every split. The dataset's `train` has the images of each, by its name."""
    whole, others = open_splits(data, read)
    for split, images in others.items():
        _require_alike(getattr(data, split), images, data.train, whole)
    training = TrainingSplit(Corpus.of(stored(whole)), data, IMAGES)
    texts, summary = Tally.of(training).summarise(
        {split: stored(images) for split, images in others.items()},
        data,
        labels=whole.names,
        image_shape=list(whole.pixels.shape[1:]),
    )
    if data.dev:
        return Dataset(IMAGES, None, {"train": whole} | others, texts, summary)
    held = np.array([fate == "held_out" for _, fate in training])
    parts = {"train": whole.where(~held), "dev": whole.where(held)}
    return Dataset(IMAGES, None, parts | others, texts, summary)


def _require_alike(name: str, images: Images, train_name: str, train: Images) -> None:
    shape, trained = images.pixels.shape[1:], train.pixels.shape[1:]
    if shape != trained:
        raise InputError(f"the images of {name} are {shape}, but those of {train_name} {trained}.")
    if images.names != train.names:
        raise InputError(f"{name} has other classes than {train_name}, or in another order.")
