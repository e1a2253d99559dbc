"""The operations that move, reduce or multiply the values of whole vectors."""

import json
import re
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from tpucheck_rewriter import values
from tpucheck_rewriter.mosaic.elementwise import Translation
from tpucheck_rewriter.mosaic.kernel import UntranslatableError, precision_of
from tpucheck_rewriter.products import in_passes

_REDUCERS = {
    "add": stablehlo.add,
    "mul": stablehlo.multiply,
    **dict.fromkeys(["maximumf", "maxsi"], stablehlo.maximum),
    **dict.fromkeys(["minimumf", "minsi"], stablehlo.minimum),
}


def _numbers(op: Any, name: str) -> list[int]:
    return [getattr(each, "value", each) for each in op.attributes[name]]


def _shape(op: Any) -> list[int]:
    return list(values.tensor_of(op.result.type).shape)


def _constant(op: Any) -> ir.Value:
    value, target = op.attributes["value"], values.tensor_of(op.result.type)
    if not isinstance(value, ir.DenseElementsAttr):
        return values.filled(
            target, int(value.value) if isinstance(value, ir.BoolAttr) else value.value
        )
    literal = str(value).rpartition(" : ")[0]
    if not value.is_splat:
        return stablehlo.constant(ir.Attribute.parse(f"{literal} : {target}"))
    one = stablehlo.constant(ir.Attribute.parse(f"{literal} : tensor<{target.element_type}>"))
    return values.spread(one, target.shape)


def _iota(op: Any) -> ir.Value:
    """Counts through the given axes, the last of them fastest."""
    target = values.tensor_of(op.result.type)
    count = values.filled(target, 0)
    for axis in _numbers(op, "dimensions"):
        earlier = stablehlo.multiply(count, values.filled(target, target.shape[axis]))
        count = stablehlo.add(earlier, stablehlo.iota(target, axis))
    return count


def _extract(op: Any, vector: ir.Value, *dynamic: ir.Value) -> ir.Value:
    later = iter(dynamic)
    starts = [next(later) if at < 0 else at for at in _numbers(op, "static_position")]
    sizes = [1] * len(starts) + _shape(op)
    starts += [0] * len(_shape(op))
    part = stablehlo.dynamic_slice(vector, [values.scalar(start) for start in starts], sizes)
    return values.reshaped(part, _shape(op))


def _strided_slice(op: Any, vector: ir.Value) -> ir.Value:
    starts = (_numbers(op, "offsets") + [0] * vector.type.rank)[: vector.type.rank]
    ends = [start + size for start, size in zip(starts, _shape(op), strict=True)]
    return stablehlo.slice(vector, starts, ends, [1] * len(starts))


def _reduce(vector: ir.Value, kind: str, axes: list[int]) -> ir.Value:
    if kind not in _REDUCERS:
        raise UntranslatableError(f"a reduction by {kind}")
    element = values.with_shape(vector, [])
    is_integer = isinstance(element.element_type, ir.IntegerType)
    most = 2 ** (element.element_type.width - 1) - 1 if is_integer else float("inf")
    neutral = {"add": 0, "mul": 1, "min": most, "max": -most - 1}[kind[:3]]
    shape = [size for axis, size in enumerate(vector.type.shape) if axis not in axes]
    start = values.filled(element, neutral)
    op = stablehlo.ReduceOp([values.with_shape(vector, shape)], [vector], [start], axes)
    body = op.regions[0].blocks.append(element, element)
    with ir.InsertionPoint(body):
        stablehlo.ReturnOp([_REDUCERS[kind](*body.arguments)])
    return op.result


def _kind(op: Any) -> str:
    return str(op.attributes["kind"]).partition("<")[2].rstrip(">")


def _multi_reduction(op: Any, vector: ir.Value, start: ir.Value) -> ir.Value:
    reduced = _reduce(vector, _kind(op), _numbers(op, "reduction_dims"))
    return _REDUCERS[_kind(op)](reduced, start)


def _reduce_index(op: Any, vector: ir.Value) -> ir.Value:
    axis, shape = op.attributes["axis"].value, vector.type.shape
    best = _reduce(vector, "maximumf" if _kind(op) == "arg_max" else "minimumf", [axis])
    others = [other for other in range(len(shape)) if other != axis]
    is_best = values.compare(vector, "EQ", stablehlo.broadcast_in_dim(vector.type, best, others))
    places = stablehlo.iota(ir.RankedTensorType.get(shape, values.element_of(op.result.type)), axis)
    return _reduce(
        stablehlo.select(is_best, places, values.unwritten(places.type)), "minsi", [axis]
    )


def _rotate(op: Any, vector: ir.Value, amount: ir.Value) -> ir.Value:
    if "stride" in op.attributes:
        raise UntranslatableError(f"{op.name} with a stride")
    axis, shape = op.attributes["dimension"].value, vector.type.shape
    size = values.scalar(shape[axis])
    starts = [values.scalar(0)] * len(shape)
    starts[axis] = stablehlo.subtract(size, stablehlo.remainder(amount, size))
    return stablehlo.dynamic_slice(stablehlo.concatenate([vector, vector], axis), starts, shape)


def _matmul(op: Any, left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
    if "dimension_numbers" not in op.attributes:
        raise UntranslatableError("tpu.matmul with no dimension numbers")
    lists = re.findall(r"\[[^]]*]", str(op.attributes["dimension_numbers"]))
    summed_left, summed_right, free_left, free_right, order, *batches = map(json.loads, lists)
    batch_left, batch_right = batches or ([], [])
    # Each axis of the result, as its operand and its place there, in StableHLO's order.
    axes = [(0, axis) for axis in batch_left + free_left] + [(1, axis) for axis in free_right]
    shape = [(left, right)[side].type.shape[axis] for side, axis in axes]
    numbers = stablehlo.DotDimensionNumbers.get(batch_left, batch_right, summed_left, summed_right)

    def product(a: ir.Value, b: ir.Value) -> ir.Value:
        return stablehlo.dot_general(values.with_shape(addend, shape), a, b, numbers)

    total = in_passes(product, left, right, precision_of(op))
    wanted = [axes.index(pair) for pair in zip(order[::2], order[1::2], strict=True)]
    return stablehlo.add(stablehlo.transpose(total, wanted), addend)


VECTORS: dict[str, Translation] = {
    "arith.constant": _constant,
    "tpu.iota": _iota,
    "vector.broadcast": lambda op, x: values.spread(x, _shape(op)),
    **dict.fromkeys(
        ["vector.shape_cast", "tpu.reshape"], lambda op, x: values.reshaped(x, _shape(op))
    ),
    **dict.fromkeys(
        ["vector.transpose", "tpu.transpose"],
        lambda op, x: stablehlo.transpose(x, _numbers(op, "permutation")),
    ),
    "vector.extract": _extract,
    "vector.extract_strided_slice": _strided_slice,
    "tpu.concatenate": lambda op, *parts: stablehlo.concatenate(
        parts, op.attributes["dimension"].value
    ),
    "tpu.repeat": lambda op, x: stablehlo.concatenate(
        [x] * op.attributes["times"].value, op.attributes["dimension"].value
    ),
    "tpu.dynamic_rotate": _rotate,
    "vector.multi_reduction": _multi_reduction,
    "tpu.reduce_index": _reduce_index,
    "tpu.matmul": _matmul,
}
