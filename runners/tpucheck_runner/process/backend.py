"""All that differs between the two backends: which plugin loads, and its rewriter."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from tpucheck_runner.core.messages import Fork
from tpucheck_runner.process.chips import take_chip
from tpucheck_runner.process.hardware import ChipChoiceError, find_chips


def short_path(path: Path) -> str:
    """A socket's path may have 107 bytes, and TMPDIR alone may have more."""
    return f"/proc/{os.getpid()}/fd/{os.open(path.parent, os.O_PATH)}/{path.name}"


def _refuse(cause: str) -> NoReturn:
    sys.stderr.write(f"{cause}\n")
    sys.exit(1)


class Backend:
    def __init__(self, requested: str, folder: Path) -> None:
        try:
            self.chips = [] if requested == "cpu" else find_chips()
        except ChipChoiceError as error:
            _refuse(str(error))
        self.name = "tpu" if self.chips else "cpu"
        self.rewriter_pid: int | None = None
        self._rewriter: subprocess.Popen[bytes] | None = None
        self._socket = short_path(folder / "rewriter")
        if requested == "tpu" and not self.chips:
            _refuse("This machine has no TPU, so --backend tpu cannot run here.")
        if self.chips and "TPUCHECK_LIBTPU" not in os.environ:
            _refuse(os.environ["TPUCHECK_WITHOUT_LIBTPU"])
        os.environ["TPU_LIBRARY_PATH"] = os.environ["TPUCHECK_BRIDGE"]
        os.environ["TPUCHECK_REWRITER_SOCKET"] = self._socket

    def name_for(self, role: str) -> str:
        return "cpu" if role == "emulated" else self.name

    def open_chip(self, command: Fork) -> None:
        """In a runner, before TorchTPU is imported."""
        take_chip(self.chips, command.rank, command.ranks, Path(command.chips_file))
        os.environ["TPU_LIBRARY_PATH"] = os.environ["TPUCHECK_LIBTPU"]
        # On a real TPU host, libtpu learns its topology from the metadata server.
        if os.environ.pop("TPUCHECK_SET_SKIP_MDS_QUERY", None):
            del os.environ["TPU_SKIP_MDS_QUERY"]

    def keep_rewriter_running(self, role: str = "device") -> None:
        if self.name_for(role) != "cpu" or self.rewriter_pid is not None:
            return
        Path(self._socket).unlink(missing_ok=True)
        command = ["-m", "tpucheck_rewriter", self._socket, os.environ["TPUCHECK_PROGRAMS"]]
        self._rewriter = subprocess.Popen(
            [sys.executable, "-P", *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        if self._rewriter.stdout is None or self._rewriter.stdout.readline() != b"ready\n":
            raise RuntimeError("The StableHLO rewriter did not start; its error is above.")
        self.rewriter_pid = self._rewriter.pid

    def kill_rewriter(self) -> None:
        """For one that is stuck. The next runner gets a new one."""
        if self._rewriter is not None and self.rewriter_pid is not None:
            self._rewriter.kill()
            self._rewriter.wait()
            self.rewriter_pid = None
