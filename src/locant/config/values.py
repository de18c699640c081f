"""Checks a value against its annotation, for config keys and for a scheme's options alike."""

import math
import numbers
import os
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from locant.config.limits import require_within_limit
from locant.errors import InputError, shown

TRUTH_VALUES = {"true": True, "1": True, "false": False, "0": False}
_KINDS = {int: "a whole number", float: "a finite number", bool: "True or False", str: "text"}


class Bound(NamedTuple):
    """Metadata for `Annotated`: which numbers are valid, in words and as a test."""

    wording: str
    holds: Callable[[Any], bool]


def checked(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the annotated type. Text is parsed, since flags can give nothing else."""
    if get_origin(annotation) is Annotated:
        kind, bound = get_args(annotation)
        number = checked(name, value, kind)
        if not bound.holds(number):
            raise InputError(f"{name} must be {bound.wording}, not {number}.")
        return number
    if get_origin(annotation) is Literal:
        if value not in get_args(annotation):
            choices = ", ".join(map(str, get_args(annotation)))
            raise InputError(f"{name} must be one of {choices}, not {shown(value)}.")
        return value
    if annotation not in _KINDS:
        return value
    try:
        value = _converted(value, annotation)
    except (KeyError, ValueError, OverflowError):
        raise InputError(f"{name} must be {_KINDS[annotation]}, not {shown(value)}.") from None
    if annotation in (int, float):
        require_within_limit(name, value)
    return value


def _converted(value: Any, kind: type) -> Any:
    if kind is str:
        if not isinstance(value, str | os.PathLike):
            raise ValueError
        return os.fspath(value)
    if kind is bool:
        return TRUTH_VALUES[str(value).lower()]
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise ValueError
    number = float(value)
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise ValueError
    return kind(number)
