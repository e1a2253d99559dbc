"""Short ways to emit StableHLO, in which Mosaic's scalars and vectors are all tensors."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

# An index that may be known before the kernel runs.
Index: TypeAlias = ir.Value | int


def element_of(mosaic_type: ir.Type) -> ir.Type:
    element = getattr(mosaic_type, "element_type", mosaic_type)
    return ir.IntegerType.get_signless(32) if isinstance(element, ir.IndexType) else element


def tensor_of(mosaic_type: ir.Type) -> ir.Type:
    return ir.RankedTensorType.get(getattr(mosaic_type, "shape", []), element_of(mosaic_type))


def with_shape(value: ir.Value, shape: Sequence[int]) -> ir.Type:
    return ir.RankedTensorType.get(list(shape), value.type.element_type)


def reshaped(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    same = value.type.shape == list(shape)
    return value if same else stablehlo.reshape(with_shape(value, shape), value)


def spread(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    """Broadcasts as NumPy does."""
    axes = range(len(shape) - value.type.rank, len(shape))
    return stablehlo.broadcast_in_dim(with_shape(value, shape), value, list(axes))


def filled(tensor_type: ir.Type, number: float) -> ir.Value:
    element = tensor_type.element_type
    is_integer = isinstance(element, ir.IntegerType)
    scalar = (ir.IntegerAttr if is_integer else ir.FloatAttr).get(element, number)
    splat = ir.DenseElementsAttr.get_splat(ir.RankedTensorType.get([], element), scalar)
    return spread(stablehlo.constant(splat), tensor_type.shape)


def zeros(tensor_type: ir.Type) -> ir.Value:
    element = ir.RankedTensorType(tensor_type).element_type
    false = stablehlo.constant(ir.Attribute.parse("dense<false> : tensor<i1>"))
    zero = stablehlo.convert(ir.RankedTensorType.get([], element), false)
    return stablehlo.broadcast_in_dim(tensor_type, zero, [])


def unwritten(tensor_type: ir.Type) -> ir.Value:
    """What memory holds before a kernel writes it, chosen so that a read of it shows."""
    element = tensor_type.element_type
    if not isinstance(element, ir.IntegerType):
        return filled(tensor_type, float("nan"))
    return filled(tensor_type, 1 if element.width == 1 else 2 ** (element.width - 1) - 1)


def scalar(index: Index) -> ir.Value:
    is_known = isinstance(index, int)
    return filled(ir.Type.parse("tensor<i32>"), index) if is_known else index


def truth(holds: bool) -> ir.Value:
    return filled(ir.Type.parse("tensor<i1>"), int(holds))


def plus(a: Index, b: Index) -> Index:
    both_known = isinstance(a, int) and isinstance(b, int)
    return a + b if both_known else stablehlo.add(scalar(a), scalar(b))


def compare(a: Index, direction: str, b: Index) -> ir.Value:
    return stablehlo.compare(scalar(a), scalar(b), stablehlo.ComparisonDirectionAttr.get(direction))


def loop(
    start: list[ir.Value],
    goes_on: Callable[[list[ir.Value]], ir.Value],
    step: Callable[[list[ir.Value]], list[ir.Value]],
) -> list[ir.Value]:
    types = [value.type for value in start]
    op = stablehlo.WhileOp(types, start)
    for region, build in ((op.cond, lambda state: [goes_on(state)]), (op.body, step)):
        block = region.blocks.append(*types)
        with ir.InsertionPoint(block):
            stablehlo.ReturnOp(build(list(block.arguments)))
    return list(op.results)
