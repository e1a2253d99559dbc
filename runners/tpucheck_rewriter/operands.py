"""Gives all parts of a product's operand one value to be cut from.

XLA copies cheap arithmetic into each consumer, and each copy may fuse its multiplications and sums
in another way. Parts of values that lie on two sides of a bfloat16 boundary do not add up.
"""

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from tpucheck_rewriter.bounds import statically

_MOVES = ("broadcast_in_dim", "pad", "reshape", "reverse", "slice", "transpose")
_EXACT_OPS = frozenset(f"stablehlo.{name}" for name in ("constant", "convert", *_MOVES))


def computed_once(value: ir.Value) -> ir.Value:
    """The barrier holds only under `options.keeping_barriers`."""
    if not _is_rounded(value):
        return value
    return statically(lambda whole: stablehlo.OptimizationBarrierOp([whole]).results[0], value)


def _is_rounded(value: ir.Value) -> bool:
    maker = value.owner
    if isinstance(maker, ir.Block):
        return False
    return maker.operation.name not in _EXACT_OPS or any(map(_is_rounded, maker.operands))
