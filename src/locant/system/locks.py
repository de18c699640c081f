"""A lock between processes that also holds between the nodes of a cluster.

`flock` is local to a node on some network file systems, so the lock is a lease: a file that its
holder creates exclusively and keeps touching. If the holder is killed, a process on the same host
can take the lock at once, and one on another host after the lease has expired.
"""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import LeaseCompromise, SoftFileLease, Timeout

from locant.system.files import naming
from locant.system.terminal import note

_LEASE_SECONDS, _HEARTBEAT_SECONDS = 60.0, 2.0
_STALE_SECONDS = 20.0  # a holder with no heartbeat for this long is probably dead


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Yields whether the lock was acquired, which it always is with `wait`."""
    lease = SoftFileLease(
        _lease_file(path),
        lease_duration=_LEASE_SECONDS,
        heartbeat_interval=_HEARTBEAT_SECONDS,
        on_compromise=_exit,
    )
    with ExitStack() as stack:
        if acquired := _acquire(lease, path, wait):
            stack.callback(lease.release)
        yield acquired


def is_held(path: Path) -> bool:
    age = _age(path)
    if age is None or age > _STALE_SECONDS:
        return False
    try:
        with locked(path, wait=False) as acquired:  # the holder may have just been killed
            return not acquired
    except OSError:  # the folder is read-only
        return True


def _acquire(lease: SoftFileLease, path: Path, wait: bool) -> bool:
    # One attempt may do no more than remove a dead holder's file.
    while not (_try(lease, 0) or _try(lease, 0)):
        # filelock never expires the file of a holder that was killed before it wrote its name.
        if lease.owner is None:
            if _try(lease, _HEARTBEAT_SECONDS):
                break
            if lease.owner is None:
                lease.force_break()
            continue
        if is_stale := (_age(path) or 0) > _STALE_SECONDS:
            note(f"Waiting up to {_LEASE_SECONDS:.0f} s for {lease.lock_file} to expire.")
        # The hosts' clocks may differ, so filelock first watches the file for a whole lease.
        seconds = _LEASE_SECONDS + _HEARTBEAT_SECONDS if wait or is_stale else 0
        if (acquired := _try(lease, seconds)) or not wait:
            return acquired
    return True


def _try(lease: SoftFileLease, seconds: float) -> bool:
    try:
        with naming(lease.lock_file):
            lease.acquire(timeout=seconds)
    except Timeout:
        return False
    return True


def _age(path: Path) -> float | None:
    """The seconds since the last heartbeat, or None if nobody has the lock."""
    try:
        with _lease_file(path).open("rb") as file:  # opening bypasses NFS's cache of attributes
            return time.time() - os.fstat(file.fileno()).st_mtime
    except OSError:
        return None


def _lease_file(path: Path) -> Path:
    """Earlier releases left an empty file at `path` itself, which would count as a holder."""
    return path.with_name(f"{path.name}.holder")


def _exit(loss: LeaseCompromise) -> None:
    """Ends the process without saving, because another process may now write the same files."""
    with suppress(OSError):
        note(
            f"locant: error: the lock {loss.lock_file} was deleted, or was taken over while this "
            "process was suspended. It stops so that it overwrites nothing."
        )
    os._exit(1)
