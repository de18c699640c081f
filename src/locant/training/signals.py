"""Lets the loop finish its step and save before Ctrl-C or SIGTERM takes effect."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from locant.errors import Interrupted


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields the list that a first signal is added to. A second one interrupts at once."""
    received: list[int] = []

    def defer(number: int, _: object) -> None:
        if received:
            raise Interrupted(number)
        received.append(number)

    # Python lets only its main thread set handlers.
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if in_main_thread else []
    before = {number: signal.signal(number, defer) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
