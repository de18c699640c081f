"""The metrics and losses that users register, and where each came from."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from locant.errors import InputError
from locant.plugins.loading import running_source
from locant.system.files import json_hash

Kind = Literal["metric", "loss"]


class OwnFunction(NamedTuple):
    function: Callable[..., Any]
    plugin: str | None  # the file or module that would register it again
    sha256: str  # of the function as written. What it calls is not seen


OWN_FUNCTIONS: dict[tuple[Kind, str], OwnFunction] = {}


def remember(kind: Kind, name: str, function: Callable[..., Any]) -> OwnFunction:
    source = ""
    with suppress(OSError, TypeError):  # a partial, or code that was typed at a prompt
        source = inspect.getsource(function)
    OWN_FUNCTIONS[kind, name] = OwnFunction(function, running_source(), json_hash(source))
    return OWN_FUNCTIONS[kind, name]


def require_name(kind: Kind, name: str) -> None:
    if not (isinstance(name, str) and name.isidentifier()):
        raise InputError(
            f'a {kind} needs an identifier for a name: @locant.register_{kind}("name").'
        )
