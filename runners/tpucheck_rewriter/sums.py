"""Keeps the CPU plugin's own way of adding from being charged to TorchTPU.

It adds a lone sum as a tree, but joint sums, as TorchTPU's layer norm has them, one value after
another. Beside an outlier that loses ten times as much. It also rounds each partial sum of bfloat16
values, where Mosaic, whose source is open, has a v5e add them in float32.
"""

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

REDUCE_OPS = frozenset({"stablehlo.reduce"})


def rewrite_sums(reduction: ir.Operation) -> None:
    count = len(reduction.results)
    is_plain = count == 1 and not _is_narrow(reduction.result)
    if is_plain or not _only_sums(reduction.regions[0].blocks[0], count):
        return
    with ir.InsertionPoint(reduction), reduction.location:
        for index, joint in enumerate(reduction.results):
            element = ir.F32Type.get() if _is_narrow(joint) else joint.type.element_type
            values, start = (_as(reduction.operands[at], element) for at in (index, count + index))
            dimensions = reduction.attributes["dimensions"]
            alone = stablehlo.ReduceOp([_of(joint, element)], [values], [start], dimensions)
            body = alone.regions[0].blocks.append(start.type, start.type)
            with ir.InsertionPoint(body):
                stablehlo.ReturnOp([stablehlo.add(*body.arguments)])
            joint.replace_all_uses_with(_as(alone.result, joint.type.element_type))
    reduction.erase()


def _is_narrow(value: ir.Value) -> bool:
    return isinstance(value.type.element_type, ir.BF16Type)


def _of(value: ir.Value, element: ir.Type) -> ir.Type:
    return ir.RankedTensorType.get(value.type.shape, element, value.type.encoding)


def _as(value: ir.Value, element: ir.Type) -> ir.Value:
    is_so = value.type.element_type == element
    return value if is_so else stablehlo.convert(_of(value, element), value)


def _only_sums(body: ir.Block, count: int) -> bool:
    *_, terminator = body.operations
    return all(
        isinstance(total, ir.OpResult)
        and total.owner.name == "stablehlo.add"
        and list(total.owner.operands) == [body.arguments[index], body.arguments[count + index]]
        for index, total in enumerate(terminator.operands)
    )
