"""Gathers the evidence about a model that raises on the device: would any accelerator refuse it?"""

import re
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tpucheck_runner.core import torchtpu
from tpucheck_runner.core.dispatch import OperatorWatch, tensors_in
from tpucheck_runner.core.exceptions import exception_facts
from tpucheck_runner.core.kernels import has_kernel
from tpucheck_runner.core.messages import Precision
from tpucheck_runner.core.placement import Placement
from tpucheck_runner.device.audit import copied_to_host, on_device
from tpucheck_runner.device.cell import DEVICE, DeviceCase, device_settings

_MISSING = re.compile(r"operator '(\S+)' is not implemented for TPU|Could not run '(\S+)' with")
# PyTorch lets these take indices, lengths or a source from the CPU, on every accelerator.
_TAKE_CPU_OPERANDS = re.compile(
    r"aten::(copy_|_to_copy|_?index(_put_?|_put_impl_)?|tensor_split|_ctc_loss|_pack_padded.*)"
)


class _Onward(OperatorWatch):
    """Lets the CPU stand in for each missing operator, to see what else the model meets."""

    def __init__(self) -> None:
        super().__init__()
        self.missing: list[str] = []
        self.refused: dict[str, Any] | None = None

    def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return op(*args, **kwargs)
        except Exception as error:
            missing = missing_operator(error)
            cpu_only = missing is not None and is_cpu_only(op)
            if cpu_only or mixes_devices(op, args, kwargs):
                self.refused = {"op": op._schema.name, "why": "cpu-only" if cpu_only else "mixed"}
            if missing is None or self.refused:
                raise
            self.missing.append(missing)
        return run_on_host(op, args, kwargs)


def missing_operator(error: Exception) -> str | None:
    found = _MISSING.search(str(error))
    return (found[1] or found[2]) if found else None


def is_cpu_only(op: Any) -> bool:
    return op.namespace != "aten" and not has_kernel(op.name(), "CUDA")


def mixes_devices(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    tensors = tensors_in(args, kwargs)
    if _TAKE_CPU_OPERANDS.fullmatch(op._schema.name) and not tensors[0].is_cpu:
        return False
    return bool(on_device(tensors)) and any(t.is_cpu and t.ndim for t in tensors)


def run_on_host(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    host_args, host_kwargs = copied_to_host((args, kwargs))
    result = op(*host_args, **host_kwargs)
    pairs = zip(tensors_in(host_args, host_kwargs), tensors_in(args, kwargs), strict=True)
    originals = {id(copy): original for copy, original in pairs}

    def back(tensor: torch.Tensor) -> torch.Tensor:
        original = originals.get(id(tensor))
        return tensor.to(torchtpu.DEVICE) if original is None else original.copy_(tensor)

    return pytree.tree_map_only(torch.Tensor, back, result)


def diagnose(device: DeviceCase, precision: Precision) -> dict[str, Any]:
    case, onward = device.case, _Onward()
    found: dict[str, Any] = {}
    with device_settings("debug", precision, device.attention):
        try:
            case.observe(DEVICE, watch=lambda _: onward)
        except Exception as error:
            found = {"eager": exception_facts(error), "refused": onward.refused}
    if found:
        try:
            with case.placed(Placement("meta")) as inputs:
                case.finish(case.step()(inputs), inputs)
        except Exception as error:
            found["onMeta"] = exception_facts(error)
    evidence = {name: value for name, value in found.items() if value is not None}
    return {"missingOperators": list(dict.fromkeys(onward.missing)), **evidence}
