"""Keeps freed memory for the reference's next tensor, while its runner is small.

glibc gives each large block back at once, and the kernel then clears its pages anew for every
operator. Keeping them can raise the peak by a quarter, so a runner that grows stops doing it.
XLA allocates on threads with heaps of their own, where this gains nothing.
"""

import ctypes
import os
import resource

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MIB = 1 << 20
KEEPING = {M_MMAP_THRESHOLD: 1024 * MIB, M_TRIM_THRESHOLD: 2047 * MIB}
# Where glibc's own thresholds end up, once large blocks have been freed.
RETURNING = {M_MMAP_THRESHOLD: 32 * MIB, M_TRIM_THRESHOLD: 64 * MIB}
SMALL_SHARE_OF_LIMIT = 1 / 6

_libc = ctypes.CDLL(None)


class Heap:
    def __init__(self) -> None:
        self._small_bytes = SMALL_SHARE_OF_LIMIT * int(os.environ["TPUCHECK_RUNNER_MEMORY_BYTES"])
        self._keeps = False

    def adjust(self) -> None:
        """Between runs of the model, the first of which has shown what one takes."""
        is_small = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 < self._small_bytes
        if is_small == self._keeps:
            return
        self._keeps = is_small
        for parameter, value in (KEEPING if is_small else RETURNING).items():
            _libc.mallopt(parameter, value)
        if not is_small:
            _libc.malloc_trim(0)
