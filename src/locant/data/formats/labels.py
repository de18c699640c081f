"""Gives a class name or a regression value the same spelling in every file format."""

import json
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from locant.data.formats.records import one_line
from locant.errors import InputError

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def class_name(label: Any) -> str:
    """The label as a class's name. Raises ValueError, with the cause."""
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
    return unicodedata.normalize("NFC", name)


def number(label: Any) -> str:
    """The label spelt as a float32, in which TFDS stores it and a model is trained."""
    text = class_name(label)
    if not _NUMBER.fullmatch(text) or abs(float(text)) > float(np.finfo(np.float32).max):
        raise ValueError(f"regression needs a number such as 3.5, but the label is {text[:50]!r}")
    return str(np.float32(text))


def require_distinct_classes(labels: Sequence[str], corpus: str) -> None:
    """Refuses labels that look like a regression's values, or like two spellings of one class."""
    remedy = "If every label is a class of its own, pass --config.data.no_label=''."
    if all(map(_NUMBER.fullmatch, labels)) and any(float(label) % 1 for label in labels):
        raise InputError(
            f"the labels of {corpus} are {len(labels):,} numbers, some with a fraction. To predict "
            f"them as values, pass --config.data.regression=True. {remedy}"
        )
    spellings: dict[str | float, str] = {}
    for label in labels:
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        other = spellings.setdefault(float(plain) if _NUMBER.fullmatch(plain) else plain, label)
        if other != label:
            raise InputError(
                f"{corpus} has the labels {other!r} and {label!r}. If they are one class, spell "
                f"them alike. {remedy}"
            )
