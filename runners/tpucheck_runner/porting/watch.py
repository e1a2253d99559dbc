"""Sees, operator by operator, what a TPU refuses and what makes it wait."""

from typing import Any

import torch

from tpucheck_runner.core.dispatch import OperatorWatch, tensors_in
from tpucheck_runner.core.objects import tensors_within
from tpucheck_runner.device.audit import on_device
from tpucheck_runner.device.diagnosis import (
    is_cpu_only,
    missing_operator,
    mixes_devices,
    run_on_host,
)
from tpucheck_runner.porting.findings import Advice, Findings, frames

HOST_SYNC = Advice(
    "host-sync",
    "The host waits for the device here, in every forward pass, and a compiled graph breaks.",
    "Keep the value in a tensor: choose with torch.where, and read figures after the step.",
)
DATA_DEPENDENT = Advice(
    "data-dependent-shape",
    "The shape of this result depends on values, so each new shape compiles a new program.",
    "Keep the shape fixed: mask with torch.where or masked_fill, or pad to a bound.",
)
MADE_ON_CPU = Advice(
    "mixed-devices",
    "A tensor on the CPU meets one on the device.",
    "Make it with device=x.device, or move it with .to(x.device).",
)
_READS = frozenset({"_local_scalar_dense", "item", "equal", "is_nonzero", "allclose"})


def wait_in(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Advice | None:
    """Whether the host needs the device's values for this call, and why."""
    if not on_device(args, kwargs):
        return None
    name = op.overloadpacket.__name__
    is_fetch = name == "_to_copy" and kwargs.get("device") == torch.device("cpu")
    if is_fetch or name in _READS or (name == "copy_" and args[0].is_cpu):
        return HOST_SYNC
    if name == "index":
        is_masked = any(index.dtype == torch.bool for index in on_device(args[1]))
        return DATA_DEPENDENT if is_masked else None
    is_dynamic = torch.Tag.dynamic_output_shape in op.tags and kwargs.get("output_size") is None
    return DATA_DEPENDENT if is_dynamic else None


def modules_in_forward() -> list[torch.nn.Module]:
    """Innermost first."""
    owners = (frame.f_locals.get("self") for frame in frames() if frame.f_code.co_name == "forward")
    return [owner for owner in owners if isinstance(owner, torch.nn.Module)]


class PortingWatch(OperatorWatch):
    """With `goes_on`, the CPU computes whatever the device refuses."""

    def __init__(self, findings: Findings, goes_on: bool) -> None:
        super().__init__()
        self.findings = findings
        self._goes_on = goes_on

    def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (wait := wait_in(op, args, kwargs)) and modules_in_forward():
            self.findings.note(wait)
        try:
            return self.run(op, args, kwargs)
        except Exception as error:
            if not self._explain(error, op, args, kwargs) or not self._goes_on:
                raise
        return run_on_host(op, args, kwargs)

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return op(*args, **kwargs)

    def _explain(self, error: Exception, op: Any, args: Any, kwargs: Any) -> bool:
        missing = missing_operator(error)
        if mixes_devices(op, args, kwargs):
            for stray in (t for t in tensors_in(args, kwargs) if t.is_cpu and t.ndim):
                self.findings.note(_left_behind(stray) or MADE_ON_CPU)
        elif missing and is_cpu_only(op):
            message = f"{op._schema.name} has a kernel for the CPU alone."
            self.findings.note(Advice("cpu-only", message, "Write it in PyTorch's own operators."))
        elif missing:
            self.findings.missing_operators[missing] = None
        else:
            return False
        return True


def _left_behind(stray: torch.Tensor) -> Advice | None:
    memory = stray.untyped_storage().data_ptr()
    for module in reversed(modules_in_forward()):
        for path, held in tensors_within({"self": module}).items():
            if (
                held.is_cpu
                and held.layout == torch.strided
                and held.untyped_storage().data_ptr() == memory
            ):
                name = f"{type(module).__name__}{path.removeprefix('self')}"
                replacement = (
                    "Hold its layers in nn.ModuleList or nn.ModuleDict."
                    if isinstance(held, torch.nn.Parameter)
                    else f'self.register_buffer("{path.rpartition(".")[2]}", ..., persistent=False)'
                )
                message = f"{name} stays on the CPU: Module.to moves only parameters and buffers."
                return Advice("mixed-devices", message, replacement)
    return None
