"""Length limits: refusing or truncating a long sequence, and rounding a length up."""

import numpy as np

from locant.data.trees.tree import Extras
from locant.data.vocabulary import EOS
from locant.errors import InputError


def require_within(limit: int | None, length: int, what: str) -> None:
    if limit is not None and length > limit:
        raise InputError(
            f"{what}: {length} tokens, but the position scheme covers only {limit}. Shorten it, "
            "or train with a larger table, as in model.positions='learned(max_length=1024)'."
        )


def shorten(ids: list[int], length: int) -> list[int]:
    return ids if len(ids) <= length else [*ids[: length - 1], EOS]


def shorten_extras(extras: Extras, length: int) -> Extras:
    """Truncates the tree features as `shorten` does the ids, keeping those of EOS."""
    return {name: np.delete(values, np.s_[length - 1 : -1]) for name, values in extras.items()}


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
