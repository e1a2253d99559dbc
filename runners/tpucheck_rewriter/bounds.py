"""Bounded dynamic shapes. The CPU plugin computes with them, but cannot take them as arguments."""

import math
from collections.abc import Callable
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from tpucheck_rewriter import values

_SIZE_BYTES = 4


def largest_shape(tensor_type: ir.Type) -> list[int]:
    if tensor_type.encoding is None:
        return list(tensor_type.shape)
    bounds = stablehlo.TypeExtensions(tensor_type.encoding).bounds
    return [max(pair) for pair in zip(tensor_type.shape, bounds, strict=True)]


def _dynamic_axes(value: ir.Value) -> list[int]:
    return [axis for axis, size in enumerate(value.type.shape) if size < 0]


def _at_its_bounds(value: ir.Value) -> ir.Value:
    axes, shape = _dynamic_axes(value), largest_shape(value.type)
    static = ir.RankedTensorType.get(shape, value.type.element_type)
    for axis in axes:
        results = [static] if axis == axes[-1] else None
        value = stablehlo.set_dimension_size(
            value, values.scalar(shape[axis]), axis, results=results
        )
    return value


def statically(change: Callable[[ir.Value], ir.Value], value: ir.Value) -> ir.Value:
    """For an elementwise change that needs constants of the value's shape."""
    changed = change(_at_its_bounds(value))
    for axis in _dynamic_axes(value):
        size = stablehlo.get_dimension_size(value, axis)
        changed = stablehlo.set_dimension_size(changed, size, axis)
    return changed


def pad_to_static(call: ir.Operation) -> None:
    """Only libtpu knows this call. Here the argument is padded already, and knows its sizes."""
    if ir.StringAttr(call.attributes["call_target_name"]).value == "PadRealToStatic":
        with ir.InsertionPoint(call), call.location:
            call.result.replace_all_uses_with(_at_its_bounds(call.operands[0]))
        call.erase()


def take_as_bytes(main: Any) -> list[int]:
    """Makes each bounded argument a row of bytes: its values, padding, and then its sizes.

    That is how the plugin lays out a bounded result, and how native/bridge/bounds.cc hands over any
    other buffer. Gives the most values that each argument may hold, or zero if it is not bounded.
    """
    block, bounds = main.entry_block, []
    with ir.InsertionPoint.at_block_begin(block):
        for argument in block.arguments:
            bounded, uses = argument.type, list(argument.uses)
            is_bounded = not getattr(bounded, "has_static_shape", True)
            bounds.append(math.prod(largest_shape(bounded)) if is_bounded else 0)
            if not is_bounded:
                continue
            length = bounds[-1] * _width(bounded.element_type) + _SIZE_BYTES * bounded.rank
            places = [(use.owner, use.operand_number) for use in uses]
            argument.set_type(ir.Type.parse(f"tensor<{length}xui8>"))
            value = _from_bytes(argument, bounded)
            for user, position in places:
                user.operands[position] = value
    if any(bounds):
        signature = ir.FunctionType.get([each.type for each in block.arguments], main.type.results)
        main.attributes["function_type"] = ir.TypeAttr.get(signature)
        if "arg_attrs" in main.attributes:
            # Their layouts are those of the shapes that are gone.
            del main.attributes["arg_attrs"]
    return bounds


def _width(element: ir.Type) -> int:
    return -(-int(element.width) // 8)


def _cut(row: ir.Value, start: int, count: int, element: ir.Type) -> ir.Value:
    width = _width(element)
    part = stablehlo.slice(row, [start], [start + count * width], [1])
    target = ir.RankedTensorType.get([count], element)
    if width == 1:
        return stablehlo.convert(target, part)
    return stablehlo.bitcast_convert(target, values.reshaped(part, [count, width]))


def _from_bytes(row: ir.Value, bounded: ir.Type) -> ir.Value:
    shape, word = largest_shape(bounded), ir.IntegerType.get_signless(32)
    flat = _cut(row, 0, math.prod(shape), bounded.element_type)
    sizes_at = row.type.shape[0] - _SIZE_BYTES * len(shape)
    sizes = [
        values.reshaped(_cut(row, sizes_at + _SIZE_BYTES * axis, 1, word), [])
        for axis in range(len(shape))
    ]
    places = values.filled(ir.RankedTensorType.get(shape, word), 0)
    for axis, size in enumerate(sizes):
        earlier = stablehlo.multiply(places, values.spread(size, shape))
        places = stablehlo.add(earlier, stablehlo.iota(places.type, axis))
    numbers = stablehlo.GatherDimensionNumbers.get([], [0], [], [], [0], len(shape))
    value = stablehlo.gather(flat, places, numbers, [1])
    for axis, size in enumerate(bounded.shape):
        value = stablehlo.set_dimension_size(value, sizes[axis], axis) if size < 0 else value
    return value
