"""Stands in for packages that exist only for CUDA, with plain PyTorch for their commonest parts."""

import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any, NoReturn

import torch
from torch.nn.functional import scaled_dot_product_attention

from tpucheck_runner.core.cuda_packages import CUDA_PACKAGES
from tpucheck_runner.core.sources import is_own
from tpucheck_runner.porting.findings import Advice, Findings, authors_frame, for_package, place_of
from tpucheck_runner.porting.source import is_optional_import


def _attention(*tensors: torch.Tensor, causal: bool = False, **ignored: Any) -> torch.Tensor:
    """These packages put the heads after the positions."""
    query, key, value = (tensor.transpose(1, 2) for tensor in tensors[:3])
    attended = scaled_dot_product_attention(query, key, value, is_causal=causal, enable_gqa=True)
    return attended.transpose(1, 2).contiguous()


def _adam(weights: Any, lr: float = 1e-3, **ignored: Any) -> torch.optim.Optimizer:
    return torch.optim.AdamW(weights, lr)


_ATTEND = "F.scaled_dot_product_attention(q, k, v), with the heads before the positions"
# What stands in, and what to write. A survey shows no numbers, so being near is enough.
_PLAIN: dict[str, tuple[Any, str]] = {
    "flash_attn_func": (_attention, _ATTEND),
    "memory_efficient_attention": (_attention, _ATTEND),
    "flash_attn_qkvpacked_func": (
        lambda qkv, *_, **more: _attention(*qkv.unbind(2), **more),
        _ATTEND,
    ),
    "FusedLayerNorm": (torch.nn.LayerNorm, "torch.nn.LayerNorm"),
    "FusedRMSNorm": (torch.nn.RMSNorm, "torch.nn.RMSNorm"),
    **dict.fromkeys(
        ["FusedAdam", "Adam8bit", "AdamW8bit", "PagedAdamW8bit"], (_adam, "torch.optim.AdamW")
    ),
}


class _Part(ModuleType):
    """A package, or anything in it."""

    findings: Findings

    def __getattr__(self, name: str) -> "_Part":
        if name.startswith("__"):
            raise AttributeError(name)
        part = _Part(f"{self.__name__}.{name}")
        part.findings = self.findings
        return part

    def __getitem__(self, grid: Any) -> NoReturn:
        raise NotImplementedError(f"Nothing can stand in for a kernel of {self.__name__}.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        package, name = self.__name__.partition(".")[0], self.__name__.rpartition(".")[2]
        if name in _PLAIN:
            plain, replacement = _PLAIN[name]
            self.findings.note(Advice("cuda-package", f"{name} comes from {package}.", replacement))
            return plain(*args, **kwargs)
        if any(isinstance(value, torch.Tensor) for value in (*args, *kwargs.values())):
            self.findings.note(for_package(package))
            raise NotImplementedError(f"Nothing can stand in for {self.__name__}.")
        # A decorator, or a setting.
        return self


class PackageStandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        package = name.partition(".")[0]
        if package not in CUDA_PACKAGES:
            return None
        if not isinstance(sys.modules.get(package), _Part):
            importer = sys._getframe(1)
            while importer.f_back and importer.f_code.co_filename.startswith("<frozen"):
                importer = importer.f_back
            place = place_of(authors_frame())
            is_authors = package not in sys.modules and is_own(importer.f_code.co_filename)
            if not is_authors or place is None or is_optional_import(place):
                return None
            self._findings.add(place, for_package(package))
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        part = _Part(spec.name)
        part.findings = self._findings
        return part

    def exec_module(self, module: ModuleType) -> None:
        """It has no code to run."""
