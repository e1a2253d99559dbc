"""What an operator computes inside, and whether the device's matrix unit does any of it."""

from contextlib import suppress
from typing import Any

from tpucheck_runner.core import messages
from tpucheck_runner.core.dispatch import OperatorWatch, tensors_in
from tpucheck_runner.core.placement import HOST
from tpucheck_runner.device.audit import Audit, computes
from tpucheck_runner.device.cell import DEVICE, device_settings
from tpucheck_runner.operators.oracle import Oracle

# What a product's operands are rounded by.
PRODUCT_ROUNDING = {"medium": 2.0**-8, "high": 2.0**-15}


def _computing_ops(oracle: Oracle) -> set[str]:
    """The operators that do arithmetic in the call, on the CPU."""
    with _Computing() as watch:
        oracle.computed(oracle.call, HOST, None)
    return set(watch.ops)


def hides_products(oracle: Oracle, precision: messages.Precision) -> bool:
    """Whether the device uses its matrix unit where PyTorch's CPU shows no product."""
    return bool(_products(oracle, oracle.opaque_ops, precision, precision))


def drops_precision(oracle: Oracle, precision: messages.Precision) -> bool:
    """Whether an operator has products, and not all of them carry the precision."""
    ops = _computing_ops(oracle)
    return _products(oracle, ops, precision, "medium") > _products(
        oracle, ops, precision, precision
    )


def _products(
    oracle: Oracle, suspects: set[str], asked: messages.Precision, least: messages.Precision
) -> set[str]:
    audit = Audit(suspects, least)
    with suppress(Exception), device_settings("strict", asked, oracle.case.attention), audit:
        oracle.computed(oracle.call, DEVICE, None)
    return audit.product_ops


class _Computing(OperatorWatch):
    def __init__(self) -> None:
        super().__init__()
        self.ops: set[str] = set()

    def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        if computes(op) and all(
            any(tensor.numel() for tensor in tensors_in(side)) for side in (args, result)
        ):
            self.ops.add(op._schema.name)
        return result
