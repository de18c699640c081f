import fcntl
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from locant.system import locks
from locant.system.locks import is_held, locked
from tests.sweeps.support import wait_for

LEASE = 2.0
HOLDER = f"""
import pathlib, socket, sys

if sys.argv[2]:
    socket.gethostname = lambda: sys.argv[2]
from locant.system import locks

locks._LEASE_SECONDS, locks._HEARTBEAT_SECONDS = {LEASE}, 0.05
with locks.locked(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def lock(tmp_path, monkeypatch):
    """A lock on a file system whose flock is local to each node, and so excludes nobody."""
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    monkeypatch.setattr(locks, "_LEASE_SECONDS", LEASE)
    monkeypatch.setattr(locks, "_STALE_SECONDS", LEASE)
    monkeypatch.setattr(locks, "_HEARTBEAT_SECONDS", 1.0)
    return tmp_path / ".lock"


@contextmanager
def holder(lock, host=""):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLDER, lock, host], **pipes) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def can_lock(lock):
    with locked(lock, wait=False) as acquired:
        return acquired


def test_a_lock_has_one_holder(lock):
    lock.touch()  # as earlier releases left it
    with locked(lock) as acquired:
        assert acquired and is_held(lock) and not can_lock(lock)
    assert not is_held(lock) and list(lock.parent.iterdir()) == [lock]


def test_a_killed_holder_on_this_host_frees_the_lock_at_once(lock):
    with holder(lock):
        assert is_held(lock)
    assert can_lock(lock)


@pytest.mark.slow
def test_a_holder_on_another_node_keeps_the_lock_while_it_lives(lock):
    with holder(lock, "another-node"):
        assert not can_lock(lock)
        os.utime(locks._lease_file(lock), (0, 0))  # as if its clock were far behind
        assert not can_lock(lock)
    wait_for(lambda: not is_held(lock))
    assert can_lock(lock)


def test_a_suspended_holder_stops_once_it_has_lost_the_lock(lock):
    with holder(lock, "another-node") as process:
        process.send_signal(signal.SIGSTOP)
        with locked(lock):
            process.send_signal(signal.SIGCONT)
            assert process.wait() == 1 and b"taken over" in process.stderr.read()
            assert is_held(lock)


@pytest.mark.parametrize("wait", [True, False])
def test_a_holder_that_was_killed_before_it_wrote_its_name_frees_the_lock(lock, wait):
    locks._lease_file(lock).touch()
    with locked(lock, wait) as acquired:
        assert acquired


def test_a_holder_that_writes_its_name_late_keeps_the_lock(lock, monkeypatch):
    file, attempt = locks._lease_file(lock), locks._try
    with holder(lock, "another-node") as process:
        process.send_signal(signal.SIGSTOP)
        name = file.read_bytes()
        file.write_bytes(b"")

        def write_name_during_the_wait(lease, seconds):
            if seconds:
                file.write_bytes(name)
            return attempt(lease, seconds)

        monkeypatch.setattr(locks, "_try", write_name_during_the_wait)
        assert not can_lock(lock)
