"""The failures that get a message in place of a traceback."""

import difflib
from collections.abc import Iterable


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
        self.exit_status = 128 + signal_number


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest known one or else all of them."""
    names = sorted(known)
    close = difflib.get_close_matches(name, names, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(names) or 'none'}."
    return InputError(f"unknown {kind} {name!r}. {hint}")
