"""Copies a TFDS split of labelled images into the cache as plain arrays, once."""

import io
from typing import Any

import numpy as np
from jaxtyping import Int32, UInt8

from locant.data.cache import mapped
from locant.data.corpora.tfds.builder import replaced
from locant.data.corpora.tfds.split import Split, class_of
from locant.errors import InputError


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

    def convert(record: dict[str, Any]) -> tuple[bytes, bytes]:
        if record["image"].shape != shape:
            raise ValueError(f"the image has the shape {record['image'].shape}, not {shape}")
        return record["image"].tobytes(), np.int32(class_of(record)).tobytes()

    folder = source.export(["pixels", "labels"], convert)
    return (
        mapped(folder / "pixels", np.uint8).reshape(-1, *shape),
        mapped(folder / "labels", np.int32),
        list(source.feature("label", "ClassLabel").names),  # some sets learn them in preparing
    )


def _prepare(source: Split) -> None:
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

    with replaced(image_feature._ImageEncoder, "_encode_image", encode):
        source.prepare()
