import resource
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

MOST_BYTES = 1024**3


@contextmanager
def little_memory() -> Iterator[None]:
    """A scalar of ours may be a scale. The CPU must then refuse, and not fill the machine."""
    before = soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    limit = psutil.Process().memory_info().data + MOST_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (limit if soft < 0 else min(limit, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
