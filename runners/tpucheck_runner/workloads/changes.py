"""Finds the tensors that a call changed: in the model, beside it, and among its arguments."""

from collections.abc import Collection, Mapping

import torch

from tpucheck_runner.core.tensors import Outputs, as_host_tensor

# The verdict's floor. A device may write back what the CPU happens to leave bit for bit.
UNCHANGED_WITHIN = 1e-6


def changed(
    before: Mapping[str, torch.Tensor], now: Mapping[str, torch.Tensor], tolerance: float = 0
) -> list[str]:
    return [n for n, t in now.items() if n not in before or _differs(before[n], t, tolerance)]


def _differs(before: torch.Tensor, now: torch.Tensor, tolerance: float) -> bool:
    if before.is_nested or now.is_nested:
        return False
    before, now = before.to_dense(), now.detach().cpu().to_dense()
    if before.shape != now.shape or before.dtype != now.dtype:
        return True
    if torch.equal(before, now):
        return False
    return not before.is_floating_point() or not now.allclose(before, tolerance, 0, equal_nan=True)


def values_of(
    names: Collection[str], before: Mapping[str, torch.Tensor], now: Mapping[str, torch.Tensor]
) -> Outputs:
    values = {name: as_host_tensor(now[name]) for name in names if name in now}
    for name, value in values.items():
        start = before.get(name)
        if start is not None and start.shape == value.shape and value.is_floating_point():
            # What `torch.empty` left, and no call has written, is no result.
            value.masked_fill_(start.to_dense().isnan() & value.isnan(), 0)
    return values
