"""A value that a ReLU or a clamp has clipped no longer shows how near it was to getting through."""

from typing import Any

import torch

from tpucheck_runner.reference.choices import Call

_CLIPS = frozenset({"relu", "clamp", "clamp_min", "clamp_max", "hardtanh"})


class LastClip:
    """Remembers that for the latest clip, in case a choice is made of its result."""

    def __init__(self) -> None:
        self._depth: torch.Tensor | None = None

    def run(self, call: Call) -> Any:
        values = call.args[0] if call.name.removesuffix("_") in _CLIPS else None
        if values is None or not values.is_floating_point() or not _is_dense(values):
            return call.run()
        before = values.clone()
        result = call.run()
        self._depth = (before - result).abs_()
        return result

    def depth_in(self, operand: torch.Tensor) -> torch.Tensor | None:
        """How much was cut off each element, if the operand is flat wherever anything was.

        It is infinite for those that got through, and for zeros that were there before, such as
        padding.
        """
        if self._depth is None or self._depth.numel() != operand.numel():
            return None
        depth = self._depth.reshape(operand.shape)
        clipped = operand[depth > 0]
        if not len(clipped):
            return None
        at_edge = (operand == clipped.min()) | (operand == clipped.max())
        if not at_edge[depth > 0].all():
            return None
        return depth.where((depth > 0) | (at_edge & (operand != 0)), torch.inf)


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested
