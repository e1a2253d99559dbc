"""Stands in for CUDA, so that a program goes on past each use of it and every use is noted."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from tpucheck_runner.core.sources import is_own
from tpucheck_runner.porting import findings as advice
from tpucheck_runner.porting.findings import Findings
from tpucheck_runner.porting.packages import PackageStandIns
from tpucheck_runner.porting.source import DEVICE_NAME


def _is_cuda(value: Any) -> bool:
    return isinstance(value, str | torch.device) and bool(DEVICE_NAME.fullmatch(str(value)))


class _Devices(TorchFunctionMode):
    def __init__(self, findings: Findings, device: str) -> None:
        super().__init__()
        self._findings, self._device = findings, device

    def instead(self, value: Any) -> Any:
        if not _is_cuda(value):
            return value
        self._findings.note(advice.NAMES_CUDA)
        return self._device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.cuda:
            return args[0].to(self.instead("cuda"))
        if func == torch.Tensor.is_cuda.__get__ and _is_asked_by_author():  # type: ignore[attr-defined]
            self._findings.note(advice.ASKS_FOR_CUDA)
            return args[0].device.type == self._device
        # A device that is made now may be used when another stands in.
        if func is not torch.device:
            args = [self.instead(value) for value in args]
            kwargs = {name: self.instead(value) for name, value in kwargs.items()}
        return func(*args, **kwargs)


def _is_asked_by_author() -> bool:
    """PyTorch and other libraries must hear the truth, or they would call into CUDA."""
    return is_own(sys._getframe(2).f_code.co_filename)


def _like_cuda(name: str) -> Any:
    if name.startswith("is_"):
        return lambda *args, **kwargs: True
    if "memory" in name:
        return lambda *args, **kwargs: 0
    if name in ("device_count", "current_device"):
        return lambda: int(name == "device_count")
    return mock.MagicMock(**{"return_value.elapsed_time.return_value": 1.0})


@contextmanager
def cuda_stood_in(findings: Findings, device: str) -> Iterator[None]:
    devices, start_autocast, load = _Devices(findings, device), torch.autocast.__init__, torch.load

    class Cuda(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if name == "amp" or name.startswith("_") or not _is_asked_by_author():
                return super().__getattribute__(name)
            findings.note(advice.for_cuda_function(name))
            return _like_cuda(name)

    def autocast(
        self: Any,
        device_type: str,
        dtype: Any = None,
        enabled: bool = True,
        *rest: Any,
        **more: Any,
    ) -> None:
        if device_type == "cuda" and enabled:
            findings.note(advice.AUTOCAST)
            enabled = False
        start_autocast(self, device_type, dtype, enabled, *rest, **more)

    @functools.wraps(load)
    def load_on_cpu(file: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        """A checkpoint that was saved from a GPU names CUDA itself."""
        return load(file, devices.instead(map_location) or "cpu", *args, **kwargs)

    with (
        mock.patch.object(torch.autocast, "__init__", autocast),
        mock.patch.object(torch, "load", load_on_cpu),
        mock.patch.object(sys, "meta_path", [PackageStandIns(findings), *sys.meta_path]),
        # Dynamo would trace the stand-ins.
        torch.compiler.set_stance("force_eager"),
        devices,
    ):
        torch.cuda.__class__ = Cuda
        try:
            yield
        finally:
            torch.cuda.__class__ = ModuleType
