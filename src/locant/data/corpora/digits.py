"""The named set `digits`: the handwritten digits of 8 by 8 pixels that scikit-learn ships."""

import numpy as np
from jaxtyping import Int32, UInt8

from locant.errors import InputError, unknown

_SPLITS = "train", "dev", "test"


def read(split: str) -> tuple[UInt8[np.ndarray, "n 8 8 1"], Int32[np.ndarray, " n"], list[str]]:
    """Pixels, labels and class names. Test is every fifth image, dev every tenth of the rest."""
    if split not in _SPLITS:
        raise unknown("split of digits", split, _SPLITS)
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        raise InputError("the digits need scikit-learn: pip install 'locant[images]'") from None
    digits = load_digits()
    pixels = np.rint(digits.images[..., None] * 255 / 16).astype(np.uint8)
    places = np.full(len(pixels), "train")
    places[::5] = "test"
    places[np.flatnonzero(places == "train")[::10]] = "dev"
    chosen, names = places == split, list(map(str, digits.target_names))
    return pixels[chosen], digits.target[chosen].astype(np.int32), names
