"""Copies a TFDS split of labelled images into the cache as plain arrays, once."""

import io
from array import array
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from jaxtyping import Int32, UInt8

from locant.data.cache import cached
from locant.data.corpora.tfds.split import Split, class_of
from locant.errors import InputError
from locant.terminal import progress_bar


def read(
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
    _prepare(source)

    def convert(record: dict[str, Any]) -> tuple[bytes, int]:
        if record["image"].shape != shape:
            raise ValueError(f"the image has the shape {record['image'].shape}, not {shape}")
        return record["image"].tobytes(), class_of(record)

    def write(folder: Path) -> None:
        labels, total = array("i"), source.builder.info.splits[source.split].num_examples
        with (
            (folder / "pixels").open("wb") as file,
            progress_bar(f"Reading {source.name}", total) as show,
        ):
            for pixels, label in source.examples(convert):
                file.write(pixels)
                labels.append(label)
                show(len(labels), f"{len(labels):,} images")
        (folder / "labels").write_bytes(labels)

    folder = cached("images", source.fingerprint(), write)
    return (
        np.asarray(np.memmap(folder / "pixels", np.uint8, "r")).reshape(-1, *shape),
        np.asarray(np.memmap(folder / "labels", np.int32, "r")),
        list(source.feature("label", "ClassLabel").names),  # some sets learn them in preparing
    )


def _prepare(source: Split) -> None:
    """TFDS would compress arrays of pixels with TensorFlow."""
    from tensorflow_datasets.core.features import image_feature

    try:
        from PIL import Image
    except ImportError:
        raise InputError("images from TFDS need Pillow: pip install 'locant[images]'") from None

    def encode(encoder: Any, pixels: UInt8[np.ndarray, "height width channels"]) -> bytes:
        image_feature._validate_np_array(pixels, encoder.shape, encoder.np_dtype)
        file, image = (
            io.BytesIO(),
            Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels),
        )
        image.save(file, encoder.encoding_format, quality=95)  # TensorFlow's default for JPEG
        return file.getvalue()

    with patch.object(image_feature._ImageEncoder, "_encode_image", encode):
        source.prepare()
