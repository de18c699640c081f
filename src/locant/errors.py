"""The failures that get a message in place of a traceback."""

import difflib
import errno
import os
import reprlib
import signal
from collections.abc import Iterable
from typing import NamedTuple

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 200
_BRIEF.maxlevel = 2
_FULL_DISK = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
_BAD_PATHS = (
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)


class LocantError(Exception):
    """Something failed for a reason that the message gives in full."""

    exit_status = 1


class InputError(LocantError):
    """A mistake in a config, a file or a command, which the user can correct."""

    exit_status = 2


class DivergedError(LocantError):
    """The loss, a gradient or a weight stopped being finite, or the loss exploded."""


class Interrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM ended the work."""

    def __init__(self, signal_number: int, message: str = "") -> None:
        super().__init__(message)
        self.signal_number, self.exit_status = signal_number, 128 + signal_number

    def __reduce__(self) -> tuple[type, tuple[int, str]]:
        return Interrupted, (self.signal_number, str(self))


class Failure(NamedTuple):
    message: str
    exit_status: int


def explain(error: BaseException) -> Failure | None:
    """What to tell the user about an error. None means a bug, which keeps its traceback."""
    if isinstance(error, KeyboardInterrupt):
        status = getattr(error, "exit_status", 128 + signal.SIGINT)
        return Failure(f"stopped. {error}".strip(), status)
    if isinstance(error, LocantError):
        return Failure(f"error: {error}", error.exit_status)
    if cause := _full_disk(error):
        return Failure(f"error: {cause}. Free some space, and run the command again.", 1)
    if isinstance(error, OSError):
        return Failure(f"error: {_with_path(error)}.", 2 if isinstance(error, _BAD_PATHS) else 1)
    return None


def _full_disk(error: BaseException | None) -> str:
    """Looks for a full disk among an error's causes. Libraries wrap it in other exception types."""
    found = ""
    while error:
        if isinstance(error, OSError) and error.strerror in _FULL_DISK and error.filename:
            return _with_path(error)
        found = next((text for text in _FULL_DISK if text in str(error)), found)
        error = error.__cause__ or error.__context__
    return found


def _with_path(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest known one or else all of them."""
    names = sorted(known)
    close = difflib.get_close_matches(name, names, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(names) or 'none'}."
    return InputError(f"unknown {kind} {shown(name)}. {hint}")


def shown(value: object) -> str:
    """The value's repr for a message, cut short if it is long or deeply nested."""
    return _BRIEF.repr(value)
