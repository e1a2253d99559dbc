"""Watches a run op by op. No verdict is taken from its outputs, since watching can change them."""

import re
from collections.abc import Collection
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tpucheck_runner.core import torchtpu
from tpucheck_runner.core.dispatch import OperatorWatch, tensors_in
from tpucheck_runner.core.messages import Precision
from tpucheck_runner.core.repro import copied_to

_PRODUCT = re.compile(
    r"(?:stablehlo\.(?:dot_general|dot|convolution|dynamic_conv)|chlo\.ragged_dot)\b.*"
)
# These move or view data and compute nothing.
_MOVES = frozenset(
    {"_to_copy", "copy_", "clone", "_unsafe_view", "_local_scalar_dense", "detach", "lift_fresh"}
)


def computes(op: Any) -> bool:
    return not op.is_view and op.overloadpacket.__name__ not in _MOVES


def lowered_products(op: Any, args: Any, kwargs: Any) -> tuple[Any, list[str]]:
    """Runs one op on the device, and gives the StableHLO line of each product that it emits."""
    torchtpu.materialize(on_device(args, kwargs))
    with torchtpu.deferred():
        result = op(*args, **kwargs)
        pending = on_device(result)
        text = torchtpu.pending_stablehlo(pending) if pending else ""
    torchtpu.materialize(pending)
    return result, _PRODUCT.findall(text)


def carry_precision(products: list[str], precision: Precision) -> bool:
    """Medium is what a product gets when it asks for nothing."""
    asked = rf"\b{precision.upper()}\b"
    return precision == "medium" or all(re.search(asked, line) for line in products)


def on_device(*values: Any) -> list[torch.Tensor]:
    return [tensor for tensor in tensors_in(*values) if tensor.device.type == torchtpu.DEVICE]


def copied_to_host(value: Any) -> Any:
    """An operator's arguments, as the CPU would be given them."""

    def move(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return copied_to(leaf.detach(), "cpu")
        return torch.device("cpu") if isinstance(leaf, torch.device) else leaf

    return pytree.tree_map(move, value)


class Audit(OperatorWatch):
    def __init__(self, suspects: Collection[str], precision: Precision) -> None:
        super().__init__()
        self._suspects = suspects
        self._precision = precision
        self._searched: set[str] = set()
        self._fetched = False
        # Arithmetic on the host, after the device has handed it activations.
        self.host_ops: set[str] = set()
        self.product_ops: set[str] = set()

    def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name, inputs = op._schema.name, on_device(args, kwargs)
        call = f"{op}{[tensor.shape for tensor in inputs]}"
        if computes(op) and inputs and name in self._suspects and call not in self._searched:
            self._searched.add(call)
            result, products = lowered_products(op, args, kwargs)
            # A product that drops the precision is a fault, whether the yardstick sees it or not.
            if products and carry_precision(products, self._precision):
                self.product_ops.add(name)
            return result
        result = op(*args, **kwargs)
        if inputs:
            self._fetched |= _has_activations(result) and any(t.is_floating_point() for t in inputs)
        elif computes(op) and self._fetched and _has_activations(args):
            self.host_ops.add(name)
        return result


def _has_activations(values: Any) -> bool:
    return any(
        tensor.device.type == "cpu" and tensor.is_floating_point() and tensor.numel() > 1
        for tensor in tensors_in(values)
    )
