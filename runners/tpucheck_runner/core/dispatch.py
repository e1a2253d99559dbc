"""The base of everything that watches a run operator by operator."""

from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

_Key = torch._C.DispatchKey


class OperatorWatch(TorchDispatchMode):
    supports_higher_order_operators = True

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if op is torch.ops.higher_order.cond:
            condition, then, otherwise, operands = args
            with self:
                return (then if condition else otherwise)(*operands)
        if isinstance(op, torch._ops.HigherOrderOperator):
            raise NotImplementedError(f"tpucheck cannot look inside {op.name()}")
        # PyTorch switches these off inside a mode, where every copy would then lose its sign.
        with (
            torch._C._SetExcludeDispatchKeyGuard(_Key.Conjugate, False),
            torch._C._SetExcludeDispatchKeyGuard(_Key.Negative, False),
        ):
            return self.dispatch(op, args, kwargs or {})

    def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


def named_arguments(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """With the defaults of those that the call leaves out."""
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def is_backward() -> bool:
    return torch._C._current_autograd_node() is not None


def tensors_in(*values: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor)]
