"""Keeps timings alone on the machine, across every tpucheck process that shares a cache folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class MachineLock:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._work = os.open(folder / "work", os.O_RDONLY | os.O_CREAT)
        # flock prefers nobody, so without a turnstile steady work would starve a timing.
        self._turnstile = os.open(folder / "turnstile", os.O_RDONLY | os.O_CREAT)
        self._reserved = False

    @contextmanager
    def working(self) -> Iterator[None]:
        if self._reserved:
            yield
            return
        self._acquire(fcntl.LOCK_SH)
        try:
            yield
        finally:
            fcntl.flock(self._work, fcntl.LOCK_UN)

    def reserve(self, alone: bool) -> None:
        """Holds the machine until this process ends."""
        if self._reserved:
            return
        self._acquire(fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        self._reserved = True

    def _acquire(self, kind: int) -> None:
        fcntl.flock(self._turnstile, fcntl.LOCK_EX)
        fcntl.flock(self._work, kind)
        fcntl.flock(self._turnstile, fcntl.LOCK_UN)
