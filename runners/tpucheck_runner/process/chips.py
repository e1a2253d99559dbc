"""Gives each device runner a chip that no other process on this machine holds."""

import errno
import fcntl
import os
import tempfile
import time
from pathlib import Path

from tpucheck_runner.core.subject import ProblemError
from tpucheck_runner.process.hardware import Chip

POLL_SECONDS = 0.1
# The kernel takes a moment to free the chip of a runner that has just ended.
PATIENCE_SECONDS = 5.0
BOUNDS = (
    "TPU_CHIPS_PER_HOST_BOUNDS",
    "TPU_HOST_BOUNDS",
    "TPU_CHIPS_PER_PROCESS_BOUNDS",
    "TPU_PROCESS_BOUNDS",
)


def take_chip(chips: list[Chip], rank: int, ranks: int, listing: Path) -> None:
    """Rank 0 claims for its whole group, and holds the claim until it exits."""
    if rank == 0:
        draft = listing.with_suffix(".draft")
        draft.write_text(" ".join(map(str, _claim(chips, ranks))))
        draft.rename(listing)
    while not listing.exists():
        time.sleep(POLL_SECONDS)
    number = listing.read_text().split()[rank]
    # A chip of several devices has a fourth dimension.
    bounds = "1,1,1,1" if chips[0].generation.devices_per_chip > 1 else "1,1,1"
    os.environ.update(dict.fromkeys(BOUNDS, bounds))
    os.environ.update(TPU_VISIBLE_DEVICES=number, TPU_VISIBLE_CHIPS=number)
    # libtpu would otherwise admit one process to a host.
    os.environ["ALLOW_MULTIPLE_LIBTPU_LOAD"] = "1"


def _claim(chips: list[Chip], count: int) -> list[int]:
    """All or none, since two groups that each held a part would wait for each other for ever."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        held: dict[int, int] = {}
        obstacles: list[str] = []
        for chip in chips:
            if (lock := _lock(chip)) is None:
                continue
            if obstacle := _obstacle(chip):
                obstacles.append(obstacle)
                os.close(lock)
                continue
            held[chip.number] = lock
            if len(held) == count:
                return list(held)
        for lock in held.values():
            os.close(lock)
        # A chip that one of our own runners holds is worth any wait.
        if len(chips) - len(obstacles) >= count:
            deadline = time.monotonic() + PATIENCE_SECONDS
        elif time.monotonic() > deadline:
            raise ProblemError("environment", f"No chip can be used: {'; '.join(obstacles)}.")
        time.sleep(POLL_SECONDS)


def _lock(chip: Chip) -> int | None:
    path = Path(tempfile.gettempdir(), f"tpucheck-chip-{chip.number}.lock")
    # Linux may refuse O_CREAT on another user's file in /tmp, though it exists.
    lock = os.open(path, os.O_RDONLY | (0 if path.exists() else os.O_CREAT), 0o644)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


def _obstacle(chip: Chip) -> str | None:
    """VFIO lets one process at a time open a group."""
    try:
        os.close(os.open(chip.node, os.O_RDWR))
    except PermissionError:
        return f"this user may not open {chip.node}"
    except OSError as error:
        is_busy = error.errno == errno.EBUSY
        return f"{chip.node} {'is in use by another program' if is_busy else 'does not open'}"
    return None
