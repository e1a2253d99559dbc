"""Keeps timings alone on the machine, across every tpucheck process that shares a cache folder."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

POLL_SECONDS = 0.01
# For this long every holder must be seen suspended, twice, before it loses the lock.
SECONDS_BETWEEN_LOOKS = 2.0


class MachineLock:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._reserved = False

    @contextmanager
    def working(self) -> Iterator[None]:
        if self._reserved:
            yield
            return
        with _unlocking(self._acquire(fcntl.LOCK_SH)):
            yield

    def reserve(self, alone: bool) -> None:
        """Holds the machine until this process ends."""
        if self._reserved:
            return
        self._acquire(fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        self._reserved = True

    def _acquire(self, kind: int) -> int:
        # flock prefers nobody, so without a turnstile steady work would starve a timing.
        with _unlocking(_lock(self._folder / "turnstile", fcntl.LOCK_EX)):
            return _lock(self._folder / "work", kind)


@contextmanager
def _unlocking(lock: int) -> Iterator[None]:
    try:
        yield
    finally:
        # A model's child processes share the descriptor, so closing it is not enough.
        fcntl.flock(lock, fcntl.LOCK_UN)
        os.close(lock)


def _lock(path: Path, kind: int) -> int:
    """Holders that are suspended keep their lock, but on a file that no longer has the name."""
    looked_at, were_suspended = time.monotonic(), False
    while True:
        lock = os.open(path, os.O_RDONLY | os.O_CREAT)
        inode = os.fstat(lock).st_ino
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(lock, kind | fcntl.LOCK_NB)
            if path.stat().st_ino == inode:
                return lock
        os.close(lock)
        if time.monotonic() - looked_at > SECONDS_BETWEEN_LOOKS:
            holders = _holders(inode)
            are_suspended = bool(holders) and all(map(_is_suspended, holders))
            if were_suspended and are_suspended:
                path.unlink(missing_ok=True)
            looked_at, were_suspended = time.monotonic(), are_suspended
        time.sleep(POLL_SECONDS)


def _holders(inode: int) -> list[int]:
    with suppress(OSError):
        rows = (line.split() for line in Path("/proc/locks").read_text().splitlines())
        return [int(row[4]) for row in rows if row[1] == "FLOCK" and row[5].endswith(f":{inode}")]
    return []


def _is_suspended(pid: int) -> bool:
    """The runner, its fork server, or the harness, which a runner would wait for without end."""
    with suppress(psutil.Error):
        runner = psutil.Process(pid)
        family = (runner, *runner.parents()[:2])
        return any(each.status() == psutil.STATUS_STOPPED for each in family)
    return False
