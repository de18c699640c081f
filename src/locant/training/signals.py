"""Lets the loop finish its step and save before Ctrl-C or SIGTERM takes effect."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from locant.errors import Interrupted
from locant.system import hosts


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields the list that a first signal is added to. A second one interrupts at once.

    A signal that the block has not acted on takes effect at its end.
    """
    received: list[int] = []

    def defer(number: int, _: object) -> None:
        if not received:
            received.append(number)
        # Slurm sends SIGTERM twice as it pre-empts or cancels, and kills in its own time.
        elif number != signal.SIGTERM or "SLURM_JOB_ID" not in os.environ:
            raise Interrupted(number)

    # Python lets only its main thread set handlers.
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if in_main_thread else []
    before = {number: signal.signal(number, defer) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        raise Interrupted(received[0])


def agreed_signal(received: list[int]) -> int:
    """The signal that any process has received, or 0. All must stop at the same step."""
    return max(hosts.on_each(lambda: max(received, default=0)))
