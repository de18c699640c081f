import sys

import numpy as np
import pytest

from locant.config.schema import DataConfig
from locant.errors import InputError
from locant.tasks.images import task as images


def test_the_digits_splits_share_out_every_image():
    digits = pytest.importorskip(
        "sklearn.datasets", reason="needs the extra `images`"
    ).load_digits()
    dataset = images.prepare(DataConfig(train="digits:train", dev="digits:dev", test="digits:test"))
    rest = [i for i in range(1797) if i % 5]
    places = {
        "test": range(0, 1797, 5),
        "dev": rest[::10],
        "train": sorted({*rest} - {*rest[::10]}),
    }
    for split, part in places.items():
        pixels, labels, _ = dataset.train[split]
        assert (pixels.dtype, labels.dtype, pixels.max()) == (np.uint8, np.int32, 255)
        assert np.array_equal(np.rint(pixels[..., 0] / 255 * 16), digits.images[part])
        assert np.array_equal(labels, digits.target[part])
        assert dataset.summary[split]["pairs"] == len(part)
    assert dataset.summary["train"]["image_shape"] == [8, 8, 1] and dataset.vocabulary is None
    assert [pair.target for pair in dataset.texts["test"][:3]] == ["0", "5", "0"]


def numbered(side=2, names="ab"):
    pixels = np.arange(40, dtype=np.uint8).repeat(side * side).reshape(40, side, side, 1)
    return images.Images(pixels, np.arange(40, dtype=np.int32) % 2, list(names))


def test_without_dev_images_are_held_out_with_their_labels(monkeypatch):
    monkeypatch.setattr(images, "read", lambda _: numbered())
    dataset = images.prepare(DataConfig(train="a"))
    train, dev = (dataset.train[split] for split in ("train", "dev"))
    assert dataset.summary["train"]["dropped"] == {"held_out": 2}
    assert sorted([*train.pixels[:, 0, 0, 0], *dev.pixels[:, 0, 0, 0]]) == list(range(40))
    assert all(np.array_equal(part.pixels[:, 0, 0, 0] % 2, part.labels) for part in (train, dev))
    assert dataset.texts == {"dev": images.stored(dev)}


@pytest.mark.parametrize(
    ("other", "cause"),
    [(numbered(side=3), r"are \(3, 3, 1\)"), (numbered(names="ac"), "lacks, such as 'c'")],
)
def test_splits_that_differ_are_refused(other, cause, monkeypatch):
    monkeypatch.setattr(images, "read", {"a": numbered(), "b": other}.get)
    with pytest.raises(InputError, match=cause):
        images.prepare(DataConfig(train="a", test="b"))


def test_classes_are_matched_by_name_and_grey_fits_colour(monkeypatch):
    grey = numbered(names="ca")
    train = images.Images(grey.pixels.repeat(3, axis=-1), grey.labels, list("abc"))
    monkeypatch.setattr(images, "read", {"a": train, "b": grey}.get)
    dev = images.prepare(DataConfig(train="a", dev="b")).train["dev"]
    assert dev.labels[:2].tolist() == [2, 0] and np.array_equal(dev.pixels, train.pixels)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("toy:train", "names no images"),
        ("digits:val", "unknown split"),
        ("digits:dev", r"\[images"),
    ],
)
def test_wrong_names_and_a_missing_extra_are_explained(name, cause, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    with pytest.raises(InputError, match=cause):
        images.read(name)
