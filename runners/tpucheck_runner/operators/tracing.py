"""An operator's call, as each traced mode makes it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tpucheck_runner.operators.calls import Function

TRACED_MODES = ("compile", "export")


def traced(function: Function, mode: str, compiler: Callable[[Function], Function]) -> Function:
    if mode == "compile":
        return compiler(function)
    return partial(_exported, function) if mode == "export" else function


def compiled_for_cpu(function: Function) -> Function:
    torch._dynamo.reset()
    return torch.compile(function, backend="aot_eager", dynamic=False)


def _exported(function: Function, *args: Any, **kwargs: Any) -> Any:
    leaves, tree = pytree.tree_flatten((args, kwargs))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    class Calling(torch.nn.Module):
        def forward(self, *tensors: torch.Tensor) -> Any:
            given = dict(zip(places, tensors, strict=True))
            filled = [given.get(place, leaf) for place, leaf in enumerate(leaves)]
            args, kwargs = pytree.tree_unflatten(filled, tree)
            return function(*args, **kwargs)

    tensors = tuple(leaves[place] for place in places)
    return torch.export.export(Calling(), tensors, strict=False).module()(*tensors)
