"""Sets up stdin, stdout and stderr, whatever state the command finds them in."""

import io
import os
import sys
from typing import Any

from locant.errors import InputError
from locant.system.files import naming

_TEXT: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace"}  # whatever the locale


def open_standard_streams() -> None:
    """Fills the place of a closed stream, which the next file to be opened would otherwise take.

    A closed stdin or stdout then fails when it is used, and a closed stderr drops its messages.
    """
    if sys.stdin is None:
        _put_nothing_at(0, os.O_RDONLY)
        sys.stdin = io.TextIOWrapper(io.BufferedReader(_ClosedStdin()))
    if sys.stdout is None:
        _put_nothing_at(1, os.O_RDONLY)
    if sys.stderr is None:
        _put_nothing_at(2, os.O_WRONLY)
        sys.stderr = io.TextIOWrapper(io.FileIO(2, "w", closefd=False))
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr.reconfigure(**_TEXT)
    if sys.stdout is None or sys.stdout is sys.__stdout__:
        raw = _Stdout(1, "w", closefd=False)
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(raw), line_buffering=True, **_TEXT)


class _ClosedStdin(io.RawIOBase):
    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        raise InputError("standard input is closed.")


class _Stdout(io.FileIO):
    """Standard output, whose failure says so, and only once."""

    def write(self, data: Any) -> int:
        try:
            with naming("standard output"):
                return super().write(data)
        except OSError:
            _put_nothing_at(1, os.O_WRONLY)  # Python would try again on its way out
            raise


def _put_nothing_at(descriptor: int, mode: int) -> None:
    os.dup2(os.open(os.devnull, mode), descriptor)
    os.set_inheritable(descriptor, True)
