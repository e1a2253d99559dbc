"""Gives a convolution a form with the same products that XLA's CPU compiler runs quickly.

The slow forms are those of a backward pass. One of them can take minutes, where its twin takes
a fraction of a second.
"""

import math
from functools import reduce

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from tpucheck_rewriter.values import reshaped, with_shape, zeros

CONVOLUTION_OPS = frozenset({"stablehlo.convolution", "stablehlo.dynamic_conv"})
# XLA multiplies the zeros between dilated inputs too. From this many for each input, that shows.
FEWEST_ZEROS_TO_SKIP = 15
# The patches of a transposed convolution take this many times the memory of its result.
MOST_OVERLAP = 16


def quicken(convolution: ir.Operation) -> None:
    with ir.InsertionPoint(convolution), convolution.location:
        _reverse_kernel(convolution)
        values = [*convolution.operands, convolution.result]
        if len(values) != 3 or not all(map(_is_static_and_filled, values)):
            return
        if _count(convolution, "batch_group_count") > 1:
            _group_by_feature(convolution)
        elif _is_mostly_zeros(convolution):
            convolution.result.replace_all_uses_with(_by_patches(convolution))
            convolution.erase()


def _reverse_kernel(convolution: ir.Operation) -> None:
    """XLA calls its library only where no window is reversed."""
    flags = _by_axis(convolution, "window_reversal", False)
    if any(flags):
        axes = _dimensions(convolution).kernel_spatial_dimensions
        chosen = [axis for axis, flag in zip(axes, flags, strict=True) if flag]
        convolution.operands[1] = stablehlo.reverse(convolution.operands[1], chosen)
        del convolution.attributes["window_reversal"]


def _group_by_feature(convolution: ir.Operation) -> None:
    """For groups of the batch, XLA convolves each with every other, and drops the surplus."""
    inputs, dimensions = convolution.operands[0], _dimensions(convolution)
    groups, shape = _count(convolution, "batch_group_count"), list(inputs.type.shape)
    batch, feature = dimensions.input_batch_dimension, dimensions.input_feature_dimension
    shape[batch] //= groups
    split = reshaped(inputs, [*shape[:batch], groups, *shape[batch:]])
    order = [axis for axis in range(len(shape) + 1) if axis != batch]
    order.insert(feature, batch)
    shape[feature] *= groups
    convolution.operands[0] = reshaped(stablehlo.transpose(split, order), shape)
    counts = convolution.attributes
    counts["feature_group_count"], counts["batch_group_count"] = (
        counts["batch_group_count"],
        counts["feature_group_count"],
    )


def _is_mostly_zeros(convolution: ir.Operation) -> bool:
    """As in the gradient of a vision transformer's patches."""
    steps, kernel = _by_axis(convolution, "lhs_dilation", 1), convolution.operands[1].type.shape
    taps = [kernel[axis] for axis in _dimensions(convolution).kernel_spatial_dimensions]
    others = [
        *_by_axis(convolution, "window_strides", 1),
        *_by_axis(convolution, "rhs_dilation", 1),
    ]
    overlap = math.prod(math.ceil(count / step) for count, step in zip(taps, steps, strict=True))
    is_plain = math.prod(others) == _count(convolution, "feature_group_count") == 1
    return is_plain and math.prod(steps) > FEWEST_ZEROS_TO_SKIP and overlap <= MOST_OVERLAP


def _by_patches(convolution: ir.Operation) -> ir.Value:
    """Each input position times the whole kernel is one patch, and the result is their sum."""
    dimensions, result = _dimensions(convolution), convolution.result.type
    inputs, kernel = (_widened(value, result.element_type) for value in convolution.operands)
    patches = _patches(
        inputs, stablehlo.reverse(kernel, dimensions.kernel_spatial_dimensions), dimensions
    )
    steps = _by_axis(convolution, "lhs_dilation", 1)
    padding = _by_axis(convolution, "padding", 0, 2)
    for axis in sorted(dimensions.output_spatial_dimensions):
        spatial = dimensions.output_spatial_dimensions.index(axis)
        before = padding[2 * spatial] - (patches.type.shape[axis + 1] - 1)
        patches = _padded(
            _overlaid(patches, axis, steps[spatial]), axis, before, result.shape[axis]
        )
    return patches if patches.type == result else stablehlo.convert(result, patches)


def _patches(
    inputs: ir.Value, kernel: ir.Value, dimensions: stablehlo.ConvDimensionNumbers
) -> ir.Value:
    """In the result's order of axes, each spatial one as two: the position, and then the tap."""
    summed = dimensions.input_feature_dimension, dimensions.kernel_input_feature_dimension
    operands = inputs, kernel
    kept = [(side, a) for side in (0, 1) for a in range(inputs.type.rank) if a != summed[side]]
    product = stablehlo.dot_general(
        with_shape(inputs, [operands[side].type.shape[axis] for side, axis in kept]),
        inputs,
        kernel,
        stablehlo.DotDimensionNumbers.get([], [], [summed[0]], [summed[1]]),
    )
    sources = {
        dimensions.output_batch_dimension: [(0, dimensions.input_batch_dimension)],
        dimensions.output_feature_dimension: [(1, dimensions.kernel_output_feature_dimension)],
    }
    for axis, position, tap in zip(
        dimensions.output_spatial_dimensions,
        dimensions.input_spatial_dimensions,
        dimensions.kernel_spatial_dimensions,
        strict=True,
    ):
        sources[axis] = [(0, position), (1, tap)]
    order = [kept.index(source) for axis in sorted(sources) for source in sources[axis]]
    return stablehlo.transpose(product, order)


def _overlaid(patches: ir.Value, axis: int, step: int) -> ir.Value:
    """Joins an axis of positions, `step` apart, with the axis of taps after it."""
    shape = patches.type.shape
    positions, taps = shape[axis : axis + 2]
    joined = [*shape[:axis], positions * step, *shape[axis + 2 :]]
    layers = [
        _padded(
            reshaped(_padded(patches, axis + 1, -first, step), joined),
            axis,
            first,
            positions * step + taps,
        )
        for first in range(0, taps, step)
    ]
    return reduce(stablehlo.add, layers)


def _padded(value: ir.Value, axis: int, before: int, length: int) -> ir.Value:
    """With zeros, up to `length`. What falls outside is cut off."""
    low, high, none = ([0] * value.type.rank for _ in range(3))
    low[axis], high[axis] = before, length - before - value.type.shape[axis]
    return stablehlo.pad(value, zeros(with_shape(value, [])), low, high, none)


def _widened(value: ir.Value, element: ir.Type) -> ir.Value:
    """Patches are parts of a sum, which is rounded to its `element` only once it is whole."""
    if isinstance(element, ir.FloatType) and element.width < 32:
        element = ir.F32Type.get()
    wide = ir.RankedTensorType.get(value.type.shape, element)
    return value if wide == value.type else stablehlo.convert(wide, value)


def _is_static_and_filled(value: ir.Value) -> bool:
    return bool(value.type.has_static_shape and math.prod(value.type.shape))


def _dimensions(convolution: ir.Operation) -> stablehlo.ConvDimensionNumbers:
    return stablehlo.ConvDimensionNumbers(convolution.attributes["dimension_numbers"])


def _count(convolution: ir.Operation, name: str) -> int:
    return int(ir.IntegerAttr(convolution.attributes[name]).value)


def _by_axis(convolution: ir.Operation, name: str, default: int, each: int = 1) -> list[int]:
    if name in convolution.attributes:
        return list(convolution.attributes[name])
    return [default] * each * len(_dimensions(convolution).kernel_spatial_dimensions)
