"""Accelerators' autocast covers a few products that the CPU's leaves alone."""

from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tpucheck_runner.core.dispatch import tensors_in

# CUDA narrows these, and takes those of mixed dtypes. So does TorchTPU.
_NARROWED = (
    *("mv", "addmv", "addr", "einsum", "chain_matmul", "linalg_multi_dot", "convolution"),
    *("gru_cell", "lstm_cell", "rnn_relu_cell", "rnn_tanh_cell"),
)
_PROMOTED = ("dot", "vdot")
_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)


@cache
def autocast_as_accelerators() -> torch.library.Library:
    """Makes the CPU's cover them too, for as long as the process lives."""
    library = torch.library.Library("aten", "IMPL")
    for names, dtype_for in ((_NARROWED, _narrow), (_PROMOTED, _widest)):
        for name in names:
            op = getattr(torch.ops.aten, name).default
            library.impl(name, partial(_cast, op, dtype_for), "AutocastCPU")
    return library


def _narrow(_: Any) -> torch.dtype:
    return torch.get_autocast_dtype("cpu")


def _widest(args: Any) -> torch.dtype:
    return reduce(torch.promote_types, (tensor.dtype for tensor in tensors_in(args)))


def _cast(op: Any, dtype_for: Callable[[Any], torch.dtype], *args: Any, **kwargs: Any) -> Any:
    dtype = dtype_for(args)

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
        return tensor.to(dtype) if is_eligible else tensor

    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
        args, kwargs = pytree.tree_map_only(torch.Tensor, cast, (args, kwargs))
        return op(*args, **kwargs)
