"""Checks a value against its annotation, for config keys and for a scheme's options alike."""

import math
import numbers
import os
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from locant.errors import InputError, shown

TRUTH_VALUES = {"true": True, "1": True, "false": False, "0": False}
_KINDS = {int: "a whole number", float: "a finite number", bool: "True or False", str: "text"}


class Bound(NamedTuple):
    """Metadata for `Annotated`: which numbers are valid, in words and as a test."""

    wording: str
    holds: Callable[[Any], bool]


class Limit(NamedTuple):
    """Metadata for `Annotated`: the largest accepted size, which is far above any real use.

    It catches a typing error that would otherwise fill the memory or never finish.
    """

    maximum: int


def too_large(name: str, number: float, reason: str) -> InputError:
    # Decimal, because an integer can be too large for a float.
    return InputError(f"{name} is {Decimal(number):,.15g}, {reason}.")


def checked(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the annotated type. Text is parsed, since flags can give nothing else."""
    if get_origin(annotation) is Annotated:
        kind, *rules = get_args(annotation)
        value = checked(name, value, kind)
        for rule in rules:
            if isinstance(rule, Bound) and not rule.holds(value):
                raise InputError(f"{name} must be {rule.wording}, not {value}.")
            if isinstance(rule, Limit) and value > rule.maximum:
                raise too_large(name, value, f"which is over its limit of {rule.maximum:,}")
        return value
    if get_origin(annotation) is Literal:
        if value not in get_args(annotation):
            choices = ", ".join(map(str, get_args(annotation)))
            raise InputError(f"{name} must be one of {choices}, not {shown(value)}.")
        return value
    if annotation not in _KINDS:
        return value
    try:
        return _converted(value, annotation)
    except (KeyError, ValueError, OverflowError):
        raise InputError(f"{name} must be {_KINDS[annotation]}, not {shown(value)}.") from None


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
