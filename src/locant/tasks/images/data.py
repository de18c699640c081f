"""Labelled images of one size."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int32, UInt8

from locant.config.schema import DataConfig
from locant.data.corpora import tfds
from locant.data.corpora.sources import IMAGES, digits, family_and_split, not_found
from locant.data.corpus import Corpus, Pair
from locant.data.dataset import Dataset
from locant.data.formats.image_folder import read_image_folder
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
        return Images(*tfds.read_images(split))
    if family == "digits":
        return Images(*digits(split))
    if name and (folder := Path(name).expanduser()).is_dir():
        return Images(*read_image_folder(folder))
    raise not_found(name, IMAGES, "It names no images, as a folder or tfds:mnist:train would")


def read_like_training(name: str, shape: Sequence[int], names: list[str]) -> Images:
    """The images with the training set's channels, and its numbers for their classes."""
    images = read(name)
    if (found := images.pixels.shape[1:]) not in (tuple(shape), (*shape[:2], 1)):
        raise InputError(f"the images of {name} are {found}, and those of training {tuple(shape)}.")
    pixels = np.broadcast_to(images.pixels, (len(images.pixels), *shape))
    if images.names == names:  # a published set may give two classes one name
        return Images(pixels, images.labels, names)
    if others := [label for label in images.names if label not in names]:
        raise InputError(f"{name} has classes that the training set lacks, such as {others[0]!r}.")
    places = np.array(list(map(names.index, images.names)), np.int32)
    return Images(pixels, places[images.labels], names)


def stored(images: Images) -> list[Pair]:
    """The images as a run keeps them: only a hash of each, beside its label."""
    return [
        Pair(hashlib.blake2b(pixels.tobytes(), digest_size=8).hexdigest(), images.names[label])
        for pixels, label in zip(images.pixels, images.labels, strict=True)
    ]


def prepare(data: DataConfig) -> Dataset[dict[str, Images]]:
    """Reads every split. The dataset's `train` has the images of each, by its name."""
    train, names = open_splits(data, str)
    whole = read(train)
    if len(whole.names) < 2:
        raise InputError(f"classification needs at least two classes, but {train} has one.")
    layout = whole.pixels.shape[1:], whole.names
    others = {split: read_like_training(name, *layout) for split, name in names.items()}
    training = TrainingSplit(Corpus.of(stored(whole)), data, IMAGES)
    tally = Tally.of(training)
    texts, summary = tally.summarise(
        {split: stored(images) for split, images in others.items()},
        data,
        labels=whole.names,
        image_shape=list(whole.pixels.shape[1:]),
    )
    parts = {"train": whole}
    if not data.dev:
        held = np.array([fate == "held_out" for _, fate in training])
        parts = {"train": whole.where(~held), "dev": whole.where(held)}
    return Dataset(IMAGES, None, parts | others, texts, summary, trained_on=tally.known["sources"])
