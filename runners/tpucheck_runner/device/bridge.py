"""Controls the `cpu` backend's bridge. On the `tpu` backend, which has none, it does nothing."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

# Request tags, from native/bridge/connection.h.
REWRITE, REWRITE_OR_RECALL, STUB = b"r", b"c", b"s"


class Bridge:
    def __init__(self, backend: str, reuse_programs: bool, journal: str) -> None:
        self._library = ctypes.CDLL(os.environ["TPUCHECK_BRIDGE"]) if backend == "cpu" else None
        self._treatment = REWRITE_OR_RECALL if reuse_programs else REWRITE
        self._treat(self._treatment)
        if self._library is not None:
            self._library.TpucheckOpenJournal(os.fsencode(journal))

    def _treat(self, treatment: bytes) -> None:
        if self._library is not None:
            self._library.TpucheckSetTreatment(ctypes.c_char(treatment))

    @contextmanager
    def treating(self, treatment: bytes) -> Iterator[None]:
        self._treat(treatment)
        try:
            yield
        finally:
            self._treat(self._treatment)
