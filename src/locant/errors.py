"""The failures that get a message in place of a traceback."""

import difflib
import reprlib
from collections.abc import Iterable

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 200
_BRIEF.maxlevel = 2


class LocantError(Exception):
    """Something failed for a reason that the message gives in full."""

    exit_status = 1


class InputError(LocantError):
    """A mistake in a config, a file or a command, which the user can put right."""

    exit_status = 2


class DivergedError(LocantError):
    """Training blew up."""


class Interrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM ended the work."""

    def __init__(self, signal_number: int, message: str = "") -> None:
        super().__init__(message)
        self.signal_number, self.exit_status = signal_number, 128 + signal_number

    def __reduce__(self) -> tuple[type, tuple[int, str]]:
        return Interrupted, (self.signal_number, str(self))


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest known one or else all of them."""
    names = sorted(known)
    close = difflib.get_close_matches(name, names, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(names) or 'none'}."
    return InputError(f"unknown {kind} {shown(name)}. {hint}")


def shown(value: object) -> str:
    """The value's repr for a message, cut short if it is long or deeply nested."""
    return _BRIEF.repr(value)
