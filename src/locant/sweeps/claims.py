"""Who trains a run: whoever locks its folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from locant.system.locks import is_held, locked

# A launcher holds the claim until the outcome is recorded, and so outlives a killed worker.
# The other lock is `train`'s own, which outlives a killed launcher while its worker saves.
_CLAIM, _WRITER = ".claim", ".lock"


@contextmanager
def claim(run: Path) -> Iterator[bool]:
    """Yields whether the run is now ours."""
    run.mkdir(parents=True, exist_ok=True)
    with locked(run / _CLAIM, wait=False) as ours:
        yield ours and not is_held(run / _WRITER)


def is_running(run: Path) -> bool:
    return is_held(run / _CLAIM) or is_held(run / _WRITER)
