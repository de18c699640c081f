import errno
import fcntl
import os
import subprocess
import sys
import time

import pytest

from locant.system import locks
from locant.system.locks import is_held, locked

# Holds the lock as a process on another host would, on a mount with no flock.
HOLDER = """
import errno, fcntl, pathlib, socket, sys

def flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock, socket.gethostname = flock, lambda: "another-node"
from locant.system import locks

locks._SECONDS_BETWEEN_RENEWALS = 0.05
with locks.locked(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


def refuse_flock(monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("code", [None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_lock_has_one_holder(tmp_path, monkeypatch, code):
    if code:
        refuse_flock(monkeypatch, code)
    with locked(tmp_path / ".lock") as first, locked(tmp_path / ".lock", wait=False) as second:
        assert first and not second and is_held(tmp_path / ".lock")
    assert not is_held(tmp_path / ".lock")


def test_without_flock_a_lock_lasts_only_while_its_holder_lives(tmp_path, monkeypatch):
    refuse_flock(monkeypatch, errno.ENOSYS)
    lock, lease = tmp_path / ".lock", tmp_path / ".lock.lease"
    long_ago = (time.time() - locks._LEASE_SECONDS - 1,) * 2
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, lock], **pipes) as holder:
        assert holder.stdout.readline()
        os.utime(lease, long_ago)
        deadline = time.monotonic() + 60
        while lease.stat().st_mtime < long_ago[0] + 1:
            assert time.monotonic() < deadline, "the lease is not renewed"
            time.sleep(0.05)
        assert is_held(lock)
        holder.kill()
    assert is_held(lock)
    os.utime(lease, long_ago)
    with locked(lock, wait=False) as ours:
        assert ours
