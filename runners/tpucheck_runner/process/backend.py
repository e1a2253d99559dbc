"""All that differs between the two backends: which plugin loads, and its rewriter."""

import os
import subprocess
import sys
from pathlib import Path

from tpucheck_runner.core import torchtpu


class Backend:
    def __init__(self, requested: str, scratch: Path) -> None:
        self.chips = torchtpu.count_chips()
        self.name = "tpu" if requested != "cpu" and self.chips else "cpu"
        self.rewriter_pid: int | None = None
        self._rewriter: subprocess.Popen[bytes] | None = None
        self._socket = scratch / "rewriter"
        if requested == "tpu" and not self.chips:
            sys.stderr.write("This machine has no TPU, so --backend tpu cannot run here.\n")
            sys.exit(1)
        if self.name == "tpu":
            os.environ["TPU_LIBRARY_PATH"] = os.environ["TPUCHECK_LIBTPU"]
            # On a real TPU host, libtpu learns its topology from the metadata server.
            if os.environ.pop("TPUCHECK_SET_SKIP_MDS_QUERY", None):
                del os.environ["TPU_SKIP_MDS_QUERY"]
        else:
            os.environ["TPU_LIBRARY_PATH"] = os.environ["TPUCHECK_BRIDGE"]
            os.environ["TPUCHECK_REWRITER_SOCKET"] = str(self._socket)

    def keep_rewriter_running(self) -> None:
        if self.name != "cpu" or self.rewriter_pid is not None:
            return
        self._socket.unlink(missing_ok=True)
        command = ["-m", "tpucheck_rewriter", str(self._socket), os.environ["TPUCHECK_PROGRAMS"]]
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
