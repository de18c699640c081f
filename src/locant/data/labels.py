"""The one spelling of a class's name or a regression's value, whichever format held it."""

import json
import re
from typing import Any

import numpy as np

from locant.data.reading.fields import one_line

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def class_name(label: Any) -> str:
    """Raises ValueError, with the cause."""
    if isinstance(label, float) and not np.isfinite(label):
        label = None
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if isinstance(label, int | float):
        return json.dumps(label)
    if isinstance(label, list | dict):
        raise ValueError("the label must be one name or number")
    if label is None or not (name := one_line(label, "label")):
        raise ValueError("the label is missing")
    return name


def number(label: Any) -> str:
    """As float32, in which TFDS stores it and a model is trained."""
    text = class_name(label)
    if not NUMBER.fullmatch(text) or abs(float(text)) > float(np.finfo(np.float32).max):
        raise ValueError(f"regression needs a number such as 3.5, but the label is {text[:50]!r}")
    return str(np.float32(text))
