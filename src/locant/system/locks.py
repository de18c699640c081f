"""Locks between processes, which do not outlive a holder that is killed."""

import errno
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, SoftFileLock, SoftFileLockLifetimeWarning, Timeout

_NO_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP}
_LEASE_SECONDS, _SECONDS_BETWEEN_RENEWALS = 60.0, 5.0


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Yields whether the lock is ours, as it always is after waiting."""
    with ExitStack() as stack:
        try:
            stack.enter_context(_acquired(path, wait))
            ours = True
        except Timeout:
            ours = False
        yield ours


def is_held(path: Path) -> bool:
    if not (path.exists() or _lease_of(path).exists()):
        return False
    try:
        with locked(path, wait=False) as ours:
            return not ours
    except OSError:  # a folder that we may only read cannot tell us
        return False


def _acquired(path: Path, wait: bool) -> AbstractContextManager[object]:
    try:
        # filelock's own fallback is a file that stays for good if its holder dies on another host.
        return FileLock(path, fallback_to_soft=False).acquire(blocking=wait)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
    return _leased(_lease_of(path), wait)


@contextmanager
def _leased(path: Path, wait: bool) -> Iterator[None]:
    """A file that counts as a lock for as long as its holder keeps touching it."""
    released = threading.Event()

    def renew() -> None:
        while not released.wait(_SECONDS_BETWEEN_RENEWALS):
            with suppress(OSError):
                os.utime(path)

    warnings.simplefilter("ignore", SoftFileLockLifetimeWarning)  # it is for holders that go quiet
    lease = SoftFileLock(path, lifetime=_LEASE_SECONDS)
    # One try may do no more than clear an expired lease.
    with lease.acquire(timeout=-1 if wait else 0.2):
        threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            released.set()


def _lease_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.lease")
