"""Finds a function that passes a gradient on the CPU, and none on the device.

Its backward pass never runs there, so no tap and no operator has anything wrong to show.
"""

import sys
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode, resolve_name

from tpucheck_runner.blame.taps import CallId
from tpucheck_runner.core.dispatch import tensors_in
from tpucheck_runner.core.sources import source_line
from tpucheck_runner.core.tensors import signature


class Use(NamedTuple):
    call: CallId
    function: str
    source: str | None
    shapes: tuple[str, ...]

    def site(self) -> dict[str, Any]:
        site = {"module": self.call.module, "op": self.function, "shapes": list(self.shapes)}
        return {**site, "pass": "forward", **({"source": self.source} if self.source else {})}


class GradientWatch(TorchFunctionMode):
    """A watch of operators would sit below autograd. Give `around` to `wrapped_calls`."""

    def __init__(self) -> None:
        super().__init__()
        # For each function that was given a tensor with a gradient, whether it returned one.
        self.passes: dict[Use, bool] = {}
        self._counts: Counter[str] = Counter()
        self._stack: list[CallId] = []

    def around(self, name: str, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._stack.append(CallId(name, self._counts[name]))
        self._counts[name] += 1
        try:
            return call(*args, **kwargs)
        finally:
            self._stack.pop()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        given, returned = tensors_in(args, kwargs), tensors_in(result)
        if self._stack and returned and any(tensor.requires_grad for tensor in given):
            frames = traceback.walk_stack(sys._getframe())
            source = source_line((frame.f_code.co_filename, line) for frame, line in frames)
            shapes = tuple(signature(tensor) for tensor in given if not tensor.is_nested)
            use = Use(self._stack[-1], _name_of(function), source, shapes)
            self.passes.setdefault(use, any(tensor.requires_grad for tensor in returned))
        return result


def first_cut(on_host: GradientWatch, on_device: GradientWatch) -> Use | None:
    cuts = (u for u, passes in on_device.passes.items() if not passes and on_host.passes.get(u))
    return next(cuts, None)


def _name_of(function: Any) -> str:
    name = function.__name__
    is_operator = not name.startswith("__") and hasattr(torch.ops.aten, name)
    return f"aten::{name}" if is_operator else resolve_name(function) or name
