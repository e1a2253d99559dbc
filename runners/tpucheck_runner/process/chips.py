"""Gives each device runner a chip that no other runner on this machine holds."""

import fcntl
import os
import tempfile
import time
from pathlib import Path

POLL_SECONDS = 0.1


def take_chip(chips: int, rank: int, ranks: int, listing: Path) -> None:
    """Rank 0 claims for its whole group, and holds the claim until it exits."""
    if rank == 0:
        draft = listing.with_suffix(".draft")
        draft.write_text(" ".join(map(str, _claim(chips, ranks))))
        draft.rename(listing)
    while not listing.exists():
        time.sleep(POLL_SECONDS)
    os.environ["TPU_VISIBLE_CHIPS"] = listing.read_text().split()[rank]
    os.environ["TPU_CHIPS_PER_PROCESS_BOUNDS"] = os.environ["TPU_PROCESS_BOUNDS"] = "1,1,1"


def _claim(chips: int, count: int) -> list[int]:
    """All or none, since two groups that each held a part would wait for each other for ever."""
    while True:
        held: dict[int, int] = {}
        for chip in range(chips):
            path = Path(tempfile.gettempdir(), f"tpucheck-chip-{chip}.lock")
            held[chip] = os.open(path, os.O_RDONLY | os.O_CREAT, 0o644)
            try:
                fcntl.flock(held[chip], fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(held.pop(chip))
            if len(held) == count:
                return list(held)
        for lock in held.values():
            os.close(lock)
        time.sleep(POLL_SECONDS)
