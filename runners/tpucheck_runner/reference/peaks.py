"""A heat map's peaks are found as `x == max_pool(x)`, which hides how narrowly each one won."""

from typing import Any

import torch

from tpucheck_runner.reference.choices import Call

_POOLS = frozenset({"max_pool2d_with_indices", "max_pool3d_with_indices"})


class LastPool:
    """Remembers the peaks' leads for the latest max pool that kept its input's size."""

    def __init__(self) -> None:
        self._leads: torch.Tensor | None = None

    def note(self, call: Call, result: Any) -> None:
        if call.name not in _POOLS or not call.args[0].is_floating_point():
            return
        if result[0].shape == call.args[0].shape:
            self._leads = _leads(call, peaks=call.args[0] == result[0])

    def depth_in(self, operand: torch.Tensor) -> torch.Tensor | None:
        """Each peak's lead, if the operand is zero at just the peaks. It is infinite elsewhere."""
        if self._leads is None or self._leads.numel() != operand.numel():
            return None
        leads = self._leads.reshape(operand.shape)
        return leads.nan_to_num(torch.inf, torch.inf) if leads.isnan().equal(operand != 0) else None


def _leads(pool: Call, peaks: torch.Tensor) -> torch.Tensor:
    """How far each peak is above the rest of its window, and NaN where there is no peak."""

    def largest(values: torch.Tensor, among: torch.Tensor) -> torch.Tensor:
        pooled: torch.Tensor = pool.run_with(0, values.where(among, -torch.inf))[0]
        return pooled

    values = pool.args[0]
    places = torch.arange(values.numel(), dtype=torch.float64).view(values.shape)
    # Peaks often draw in bfloat16. Equal zeros are taken for padding, or for a mask's work.
    draws = (largest(places, peaks) != -largest(-places, peaks)) & (values != 0)
    leads: torch.Tensor = values - largest(values, ~peaks)
    return leads.masked_fill(draws, 0).where(peaks, torch.nan)
