"""Keeps freed memory for the reference's next tensor, while its runner is small.

glibc gives each large block back at once, and the kernel then clears its pages anew for every
operator. Keeping them can raise the peak by a quarter, so a runner that grows stops doing it.
XLA allocates on threads with heaps of their own, where this gains nothing.
"""

import ctypes
import resource

from tpucheck_runner.process.memory import runner_limit_bytes

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MIB = 1 << 20
KEEPING = {M_MMAP_THRESHOLD: 1024 * MIB, M_TRIM_THRESHOLD: 2047 * MIB}
# Where glibc's own thresholds end up, once large blocks have been freed.
RETURNING = {M_MMAP_THRESHOLD: 32 * MIB, M_TRIM_THRESHOLD: 64 * MIB}
SMALL_SHARE_OF_LIMIT = 1 / 6


def adjust_heap() -> None:
    """Between runs of the model, the first of which has shown what one takes."""
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    is_small = peak_bytes < SMALL_SHARE_OF_LIMIT * runner_limit_bytes()
    libc = ctypes.CDLL(None)
    for parameter, value in (KEEPING if is_small else RETURNING).items():
        libc.mallopt(parameter, value)
    if not is_small:
        libc.malloc_trim(0)
