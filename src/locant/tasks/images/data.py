"""Labelled images of one size."""

import hashlib
from itertools import compress
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int32, UInt8

from locant.config.schema import DataConfig
from locant.data import splits
from locant.data.corpora.sources import family_and_split
from locant.data.corpora.tfds import pictures
from locant.data.corpus import Pair
from locant.data.dataset import Dataset
from locant.data.hashes import TextHash, TrainedOn
from locant.errors import InputError, unknown

_UNIT = "images"
_DIGITS_SPLITS = "train", "dev", "test"


class Images(NamedTuple):
    pixels: UInt8[np.ndarray, "n height width channels"]
    labels: Int32[np.ndarray, " n"]
    names: list[str]  # of the classes

    def where(self, chosen: Bool[np.ndarray, " n"]) -> "Images":
        return Images(self.pixels[chosen], self.labels[chosen], self.names)


def read(name: str) -> Images:
    family, split = family_and_split(name)
    if family == "digits":
        return _digits(split)
    if family == "tfds":
        return Images(*pictures.read(split))
    raise InputError(
        f"{name!r} names no images. They come from tfds:NAME:SPLIT, as in tfds:mnist:train, or "
        "from digits:train, digits:dev and digits:test."
    )


def stored(images: Images) -> list[Pair]:
    """A run keeps only a hash of each image, beside its label."""
    return [
        Pair(hashlib.blake2b(pixels.tobytes(), digest_size=8).hexdigest(), images.names[label])
        for pixels, label in zip(images.pixels, images.labels, strict=True)
    ]


def prepare(data: DataConfig) -> Dataset[dict[str, Images]]:
    """The dataset's `train` has the images of every split, by its name."""
    splits.require_training_data(data)
    whole, others = read(data.train), splits.read_dev_and_test(data, read)
    for split, images in others.items():
        _require_alike(getattr(data, split), images, data.train, whole)
    pairs = stored(whole)
    held = splits.held_out((pair.source for pair in pairs), data, _UNIT)
    training = whole
    if not data.dev:
        training, others = whole.where(~held), {"dev": whole.where(held)} | others

    texts = {split: stored(images) for split, images in others.items()}
    train = splits.counts(len(training.labels), TextHash(pairs).hex(), held_out=int(held.sum()))
    train |= {"labels": whole.names, "image_shape": list(whole.pixels.shape[1:])}
    summary = splits.summarise(train, texts, data, TrainedOn(compress(pairs, ~held)).sorted())
    return Dataset(_UNIT, None, {"train": training} | others, texts, summary)


def _require_alike(name: str, images: Images, train_name: str, train: Images) -> None:
    own, trained = images.pixels.shape[1:], train.pixels.shape[1:]
    if own != trained:
        raise InputError(f"the images of {name} are {own}, but those of {train_name} {trained}.")
    if images.names != train.names:
        raise InputError(f"{name} has other classes than {train_name}, or in another order.")


def _digits(split: str) -> Images:
    """Test is every fifth image, and dev every tenth of the rest."""
    if split not in _DIGITS_SPLITS:
        raise unknown("split of digits", split, _DIGITS_SPLITS)
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        raise InputError("the digits need scikit-learn: pip install 'locant[images]'") from None
    digits = load_digits()
    pixels = np.rint(digits.images[..., None] * 255 / 16).astype(np.uint8)
    places = np.full(len(pixels), "train")
    places[::5] = "test"
    places[np.flatnonzero(places == "train")[::10]] = "dev"
    names = list(map(str, digits.target_names))
    return Images(pixels, digits.target.astype(np.int32), names).where(places == split)
