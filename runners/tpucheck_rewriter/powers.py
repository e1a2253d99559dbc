"""The CPU plugin takes -1 to a negative power for 0, where StableHLO gives 1 or -1."""

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from tpucheck_rewriter.values import compare, filled

POWER_OPS = frozenset({"stablehlo.power"})


def rewrite_power(power: ir.Operation) -> None:
    base, exponent = power.operands
    element = base.type.element_type
    is_signed = isinstance(element, ir.IntegerType) and not element.is_unsigned
    if not is_signed or not base.type.has_static_shape:
        return
    with ir.InsertionPoint(power), power.location:
        is_minus_one = compare(base, "EQ", filled(base.type, -1))
        parity = stablehlo.and_(exponent, filled(base.type, 1))
        power.operands[1] = stablehlo.select(is_minus_one, parity, exponent)
