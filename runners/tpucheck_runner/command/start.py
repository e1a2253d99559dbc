"""Gives a process that has just imported torch its `tpu` device. src/exec sets the variables."""

import atexit
import functools
import io
import os
import tempfile
import warnings
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import torch

from tpucheck_runner.command.summary import SummaryWatch
from tpucheck_runner.core import torchtpu
from tpucheck_runner.device.bridge import Bridge
from tpucheck_runner.porting.cuda import cuda_stood_in
from tpucheck_runner.porting.findings import Findings
from tpucheck_runner.ranks import group

# These last as long as the process.
_SETTINGS = ExitStack()


def start() -> None:
    backend, mode, precision, watching, root = (
        os.environ.get(f"TPUCHECK_EXEC_{name}", "")
        for name in ("BACKEND", "MODE", "PRECISION", "WATCH", "FOLDER")
    )
    folder = Path(tempfile.mkdtemp(prefix="process-", dir=root))
    Bridge(backend, reuse_programs=True, journal=str(folder))
    # TorchTPU narrates its start, and the stream is the command's.
    with redirect_stderr(io.StringIO()), redirect_stdout(io.StringIO()):
        torchtpu.register_device()
    if group.is_one_of_several():
        group.attend(backend)
    if backend == "cpu":
        torchtpu.stand_in_for_chip()
        torchtpu.open_device()
    # This cache ignores the precision, and would serve one level's program to another.
    torch._functorch.config.enable_autograd_cache = False
    atexit.register(_SETTINGS.close)
    if precision:
        torch.set_float32_matmul_precision(precision)
    if mode == "compile":
        _compile_moved_modules()
    elif mode:
        with warnings.catch_warnings(action="ignore"):
            _SETTINGS.enter_context(torchtpu.eager_mode(mode))
    if watching:
        findings = Findings()
        if watching == "port":
            _SETTINGS.enter_context(cuda_stood_in(findings, torchtpu.DEVICE))
        watch = SummaryWatch(findings, watching == "port", folder / "summary.json")
        _SETTINGS.enter_context(watch)
        atexit.register(watch.finish)


def _compile_moved_modules() -> None:
    move = torch.nn.Module.to

    @functools.wraps(move)
    def move_and_compile(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        moved = move(module, *args, **kwargs)
        if any(weight.device.type == torchtpu.DEVICE for weight in module.parameters()):
            module.compile(backend=torchtpu.DEVICE, dynamic=False)
        return moved

    torch.nn.Module.to = move_and_compile  # type: ignore[method-assign, assignment]
