"""Counts what a command's process does on the device, in a file that src/exec/summary.ts reads."""

import json
import os
import sys
import threading
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import Any

import torch

from tpucheck_runner.command.recompiles import Recompiles
from tpucheck_runner.core import torchtpu
from tpucheck_runner.device.audit import on_device
from tpucheck_runner.porting.findings import Findings, Place, authors_frame, place_of
from tpucheck_runner.porting.source import read_own_files
from tpucheck_runner.porting.watch import PortingWatch, wait_in

# A process that is killed has then lost no more than this of its summary.
SECONDS_BETWEEN_WRITES = 1.0


class SummaryWatch(PortingWatch):
    def __init__(self, findings: Findings, goes_on: bool, file: Path) -> None:
        super().__init__(findings, goes_on)
        self._file, self._pid = file, os.getpid()
        self._written = 0.0
        self._writing = threading.Lock()
        self._recompiles = Recompiles()
        self._waits: Counter[Place | None] = Counter()
        # Python forgets the script's name before it exits.
        self._script = [str(Path(name).absolute()) for name in sys.orig_argv[1:2]]

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise torch.compile would compile nothing."""
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A forked worker, as of a DataLoader, has no device.
        if isinstance(op, torch._ops.HigherOrderOperator) or os.getpid() != self._pid:
            return op(*args, **(kwargs or {}))
        return super().__torch_dispatch__(op, types, args, kwargs)

    def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        author = authors_frame()
        if wait_in(op, args, kwargs):
            self._waits[place_of(author)] += 1
        is_sent = getattr(kwargs.get("device"), "type", None) == torchtpu.DEVICE
        if is_sent or on_device(args, kwargs):
            self._recompiles.before(op, (args, kwargs), author)
        try:
            return super().dispatch(op, args, kwargs)
        finally:
            self._recompiles.after()
            if time.monotonic() - self._written > SECONDS_BETWEEN_WRITES:
                self._write()

    def finish(self) -> None:
        if os.getpid() == self._pid:
            ended = traceback.extract_tb(getattr(sys, "last_traceback", None))
            read_own_files(self.findings, [*self._script, *(frame.filename for frame in ended)])
            self._recompiles.after()
            self._write()

    def _write(self) -> None:
        with self._writing:
            self._written = time.monotonic()
            waits = [{**(at.shown() if at else {}), "count": n} for at, n in self._waits.items()]
            summary = {**self.findings.described(), **self._recompiles.described(), "waits": waits}
            # A process may outlive the command, and with it this folder.
            if self._file.parent.is_dir():
                draft = self._file.with_suffix(".draft")
                draft.write_text(json.dumps(summary))
                draft.replace(self._file)
