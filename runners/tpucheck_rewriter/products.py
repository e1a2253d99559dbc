"""Replaces each matrix product by the bfloat16 passes that libtpu generates for it.

docs/cpu-backend.md gives the recipe, and bench/arithmetic reads it from libtpu's machine code.
"""

import math
import re
from collections.abc import Callable
from functools import cache, reduce

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from tpucheck_rewriter.bounds import largest_shape, statically
from tpucheck_rewriter.operands import computed_once

PRODUCT_OPS = frozenset(
    {
        "stablehlo.dot_general",
        "stablehlo.dot",
        "stablehlo.einsum",
        "stablehlo.convolution",
        "stablehlo.dynamic_conv",
        "chlo.ragged_dot",
    }
)
# The parts of the left and the right operand that each pass multiplies, in the order of the sum.
PASSES = {
    "DEFAULT": [("rounded", "rounded")],
    "HIGH": [("rest", "first"), ("first", "rest"), ("first", "first")],
    "HIGHEST": [
        ("third", "first"),
        ("first", "third"),
        ("rest", "rest"),
        ("second", "first"),
        ("first", "second"),
        ("first", "first"),
    ],
}
# The same terms in fewer products: parts that meet the same part are added first, which is exact.
# At highest the leading product stays alone. Merged, it rounds more than a TPU's, and otherwise for
# swapped operands, so that attention's backward pass would not find the scores of its forward pass.
MERGED_PASSES = {
    **PASSES,
    "HIGH": [("rest", "first"), ("first", "first and rest")],
    "HIGHEST": [
        ("rest", "rest"),
        ("remainder", "first"),
        ("first", "remainder"),
        ("first", "first"),
    ],
}
# Smaller operands cost little, and give a TPU's own digits.
FEWEST_VALUES_TO_MERGE = 1 << 12
_VECTOR_UNIT = "none"


def emulate_passes(product: ir.Operation) -> None:
    if "algorithm" in product.attributes:
        raise NotImplementedError(f"{product.name} with an explicit algorithm")
    left, right, *other_operands = product.operands
    if not (_is_split(left) or _is_split(right)):
        return
    precision = _VECTOR_UNIT if _is_vector_product(product) else _precision(product)
    attributes = {name: product.attributes[name] for name in _attribute_names(product)}
    results = [_widened_type(product.result.type)]

    def one_pass(a: ir.Value, b: ir.Value) -> ir.Value:
        return ir.Operation.create(
            product.name, results, [a, b, *other_operands], attributes
        ).result

    with ir.InsertionPoint(product), product.location:
        total = in_passes(one_pass, left, right, precision)
        if total.type != product.result.type:
            total = stablehlo.convert(product.result.type, total)
    product.result.replace_all_uses_with(total)
    product.erase()


def in_passes(
    one_pass: Callable[[ir.Value, ir.Value], ir.Value],
    left: ir.Value,
    right: ir.Value,
    precision: str,
) -> ir.Value:
    if precision == _VECTOR_UNIT or not (_is_split(left) or _is_split(right)):
        return one_pass(_widen(left), _widen(right))
    if len(PASSES[precision]) > 1:
        left, right = computed_once(left), computed_once(right)
    left_part, right_part = _parts_of(_widen(left)), _parts_of(_widen(right))
    values = min(math.prod(largest_shape(operand.type)) for operand in (left, right))
    passes = (MERGED_PASSES if values >= FEWEST_VALUES_TO_MERGE else PASSES)[precision]
    *corrections, total = (one_pass(left_part(a), right_part(b)) for a, b in passes)
    if not corrections:
        return total
    # An infinite operand leaves NaN in its smaller parts. The leading product carries it.
    return stablehlo.add(_by_component(_finite, reduce(stablehlo.add, corrections)), total)


def _attribute_names(op: ir.Operation) -> list[str]:
    return [op.attributes[index].name for index in range(len(op.attributes))]


def _precision(product: ir.Operation) -> str:
    asked = (
        str(product.attributes["precision_config"])
        if "precision_config" in product.attributes
        else ""
    )
    return max(
        re.findall(r"DEFAULT|HIGHEST|HIGH", asked), key=list(PASSES).index, default="DEFAULT"
    )


def _is_vector_product(product: ir.Operation) -> bool:
    """libtpu makes these a multiplication and a sum, in float32, whatever the precision."""
    left, right = (largest_shape(value.type) for value in list(product.operands)[:2])
    if product.name == "stablehlo.convolution":
        dimensions = stablehlo.ConvDimensionNumbers(product.attributes["dimension_numbers"])
        groups = ir.IntegerAttr(product.attributes["feature_group_count"]).value
        return bool(
            1 < groups == right[dimensions.kernel_output_feature_dimension] == math.prod(right)
        )
    if product.name == "stablehlo.dot":
        batch, depth = 1, left[-1]
    elif product.name == "stablehlo.dot_general":
        dimensions = stablehlo.DotDimensionNumbers(product.attributes["dot_dimension_numbers"])
        batch = math.prod(left[axis] for axis in dimensions.lhs_batching_dimensions)
        depth = math.prod(left[axis] for axis in dimensions.lhs_contracting_dimensions)
    else:
        return False
    return depth == 1 or batch * depth in (math.prod(left), math.prod(right))


def _element_name(value_type: ir.Type) -> str:
    return str(ir.RankedTensorType(value_type).element_type)


def _is_split(value: ir.Value) -> bool:
    return _element_name(value.type) in ("f32", "f16", "complex<f32>")


def _widened_type(value_type: ir.Type) -> ir.Type:
    if _element_name(value_type) not in ("f16", "bf16"):
        return value_type
    tensor = ir.RankedTensorType(value_type)
    return ir.RankedTensorType.get(tensor.shape, ir.F32Type.get(), tensor.encoding)


def _widen(value: ir.Value) -> ir.Value:
    wide = _widened_type(value.type)
    return value if wide == value.type else stablehlo.convert(wide, value)


def _parts_of(whole: ir.Value) -> Callable[[str], ir.Value]:
    """Emits each part when it is first asked for."""
    recipes: dict[str, Callable[[], ir.Value]] = {
        "whole": lambda: whole,
        "rounded": lambda: _by_component(_round, whole),
        "first": lambda: _by_component(_truncate, whole),
        "remainder": lambda: stablehlo.subtract(whole, part("first")),
        "rest": lambda: _by_component(_round, part("remainder")),
        "first and rest": lambda: _by_component(_first_and_rest, whole),
        "second": lambda: _by_component(_truncate, part("remainder")),
        "third": lambda: _by_component(
            _truncate, stablehlo.subtract(part("remainder"), part("second"))
        ),
    }

    @cache
    def part(name: str) -> ir.Value:
        return recipes[name]()

    return part


def _by_component(change: Callable[[ir.Value], ir.Value], value: ir.Value) -> ir.Value:
    if not _element_name(value.type).startswith("complex"):
        return statically(change, value)
    return stablehlo.complex(change(stablehlo.real(value)), change(stablehlo.imag(value)))


def _round(value: ir.Value) -> ir.Value:
    return stablehlo.reduce_precision(value, 8, 7)


def _truncate(value: ir.Value) -> ir.Value:
    words = ir.RankedTensorType.get(value.type.shape, ir.IntegerType.get_unsigned(32))
    kept = stablehlo.and_(stablehlo.bitcast_convert(words, value), _filled(words, "0xFFFF0000"))
    return stablehlo.bitcast_convert(value.type, kept)


def _first_and_rest(value: ir.Value) -> ir.Value:
    """An infinity has no rest, and that of the very largest numbers rounds up to one."""
    first = _truncate(value)
    both = stablehlo.add(first, _round(stablehlo.subtract(value, first)))
    return stablehlo.select(stablehlo.is_finite(both), both, value)


def _finite(value: ir.Value) -> ir.Value:
    return stablehlo.select(stablehlo.is_finite(value), value, _filled(value.type, "0.0"))


def _filled(tensor_type: ir.Type, literal: str) -> ir.Value:
    scalar = ir.Attribute.parse(f"dense<{literal}> : tensor<{tensor_type.element_type}>")
    return stablehlo.broadcast_in_dim(tensor_type, stablehlo.constant(scalar), [])
