"""A runner's memory limit, and the watch that holds it to that."""

import os
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil


def runner_limit_bytes() -> int:
    return int(os.environ["TPUCHECK_RUNNER_MEMORY_BYTES"])


class MemoryWatch:
    """Ends a group that outgrows its limit before it takes the machine down."""

    def __init__(self) -> None:
        self.limit_bytes = runner_limit_bytes()
        self.killed: set[int] = set()
        self.kernel_kills = _kernel_kills()

    def kill_oversized(self, group_of: Mapping[int, str]) -> None:
        """The largest rank, with which the others end."""
        used = {pid: _own_bytes(pid) for pid in group_of}
        for group in set(group_of.values()):
            ranks = [pid for pid in group_of if group_of[pid] == group]
            if sum(used[pid] for pid in ranks) > self.limit_bytes and not self.killed & {*ranks}:
                self.killed.add(largest := max(ranks, key=used.__getitem__))
                os.kill(largest, signal.SIGKILL)

    def explains(self, pid: int, exit_code: int) -> bool:
        before, self.kernel_kills = self.kernel_kills, _kernel_kills()
        by_us = pid in self.killed
        self.killed.discard(pid)
        return exit_code == -signal.SIGKILL and (by_us or self.kernel_kills > before)


def _own_bytes(pid: int) -> int:
    """Not mapped files, such as weights and libraries, which can be dropped at any time."""
    with suppress(psutil.Error):
        usage = psutil.Process(pid).memory_info()
        return int(usage.rss - usage.shared)
    return 0


def _kernel_kills() -> int:
    with suppress(OSError):
        for line in Path("/proc/vmstat").read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0
