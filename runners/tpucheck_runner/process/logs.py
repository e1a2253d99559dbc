"""Keeps a model that prints without end from filling the disk."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 8 << 20
KEPT_BYTES = 256 << 10


def cut_long_logs(paths: Iterable[str]) -> None:
    """Runners append, so they go on at the new end."""
    for path in map(Path, paths):
        with suppress(OSError):
            if path.stat().st_size <= MOST_BYTES:
                continue
            with path.open("a+b", buffering=0) as log:
                log.seek(-KEPT_BYTES, os.SEEK_END)
                last = log.read(KEPT_BYTES)
                log.truncate(0)
                log.write(b"[Earlier output was dropped.]\n" + last)
