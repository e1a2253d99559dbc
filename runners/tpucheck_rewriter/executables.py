"""Compiled programs on disk, by content, shared by every model that emits the same program."""

import hashlib
import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from tpucheck_rewriter.options import options_digest

DIGEST_BYTES = 32
# A longer wait would count against the rewriter's own deadline.
PATIENCE_SECONDS = 5


class ExecutableCache:
    """The harness gives each compiler, rewriter, CPU and set of flags its own folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._compiling: dict[Path, threading.Event] = {}

    def entry(self, options: bytes, code: bytes) -> Path:
        key = hashlib.sha256(options_digest(options) + code)
        return self.folder / key.hexdigest()

    def recall_or_claim(self, entry: Path) -> bytes | None:
        """The ranks of a group ask for a program together, and one compiles it for all."""
        own = threading.Event()
        if (claim := self._compiling.setdefault(entry, own)) is not own:
            claim.wait(PATIENCE_SECONDS)
        return self.recall(entry)

    def release(self, entry: Path) -> None:
        if claim := self._compiling.pop(entry, None):
            claim.set()

    def recall(self, entry: Path) -> bytes | None:
        try:
            stored = entry.read_bytes()
            # The oldest entries are evicted first.
            os.utime(entry)
        except OSError:
            return None
        digest, executable = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
        return executable if digest == _seal(entry, executable) else None

    def keep(self, entry: Path, executable: bytes) -> None:
        # A full disk costs a later compilation, never this result.
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
                file.write(_seal(entry, executable) + executable)
            Path(file.name).replace(entry)


def _seal(entry: Path, executable: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + executable).digest()
