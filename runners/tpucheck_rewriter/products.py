"""Replaces each matrix product by the 1, 3 or 6 bfloat16 passes that a TPU would make."""

import re

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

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
PARTS_BY_PRECISION = {"DEFAULT": 1, "HIGH": 2, "HIGHEST": 3}


def emulate_passes(product: ir.Operation) -> None:
    if "algorithm" in product.attributes:
        raise NotImplementedError(f"{product.name} with an explicit algorithm")
    left, right, *other_operands = product.operands
    if not (_is_split(left) or _is_split(right)):
        return
    count = _part_count(product)
    attributes = {name: product.attributes[name] for name in _attribute_names(product)}
    with ir.InsertionPoint(product), product.location:
        right = _apply_window_reversal(right, attributes)
        left_parts, right_parts = _split(_widen(left), count), _split(_widen(right), count)

        def multiply(a: ir.Value, b: ir.Value) -> ir.Value:
            results = [_widened_type(product.result.type)]
            return ir.Operation.create(
                product.name, results, [a, b, *other_operands], attributes
            ).result

        # Smallest terms first, as the hardware sums them. Only the leading term may see an
        # infinity: elsewhere it would meet a zero part and turn into NaN.
        terms = [
            multiply(_finite(left_parts[i]), _finite(right_parts[order - i]))
            for order in range(count - 1, 0, -1)
            for i in range(order + 1)
        ]
        total, *later = [*terms, multiply(left_parts[0], right_parts[0])]
        for term in later:
            total = stablehlo.add(total, term)
        if total.type != product.result.type:
            total = stablehlo.convert(product.result.type, total)
    product.result.replace_all_uses_with(total)
    product.erase()


def _apply_window_reversal(kernel: ir.Value, attributes: dict[str, ir.Attribute]) -> ir.Value:
    """The same convolution in a form for which XLA calls a library, some 50 times as fast."""
    flags = list(attributes.pop("window_reversal", None) or [])
    if not any(flags):
        return kernel
    axes = stablehlo.ConvDimensionNumbers(attributes["dimension_numbers"]).kernel_spatial_dimensions
    return stablehlo.reverse(kernel, [axis for axis, flag in zip(axes, flags, strict=True) if flag])


def _attribute_names(op: ir.Operation) -> list[str]:
    return [op.attributes[index].name for index in range(len(op.attributes))]


def _part_count(product: ir.Operation) -> int:
    if "precision_config" not in product.attributes:
        return 1
    levels = re.findall(r"DEFAULT|HIGHEST|HIGH", str(product.attributes["precision_config"]))
    return max((PARTS_BY_PRECISION[level] for level in levels), default=1)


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


def _is_complex(value: ir.Value) -> bool:
    return _element_name(value.type).startswith("complex")


def _split(value: ir.Value, count: int) -> list[ir.Value]:
    if _is_complex(value):
        real, imaginary = _split(stablehlo.real(value), count), _split(stablehlo.imag(value), count)
        return [stablehlo.complex(*pair) for pair in zip(real, imaginary, strict=True)]
    parts = [stablehlo.reduce_precision(value, 8, 7)]
    while len(parts) < count:
        value = stablehlo.subtract(value, parts[-1])
        parts.append(stablehlo.reduce_precision(value, 8, 7))
    return parts


def _finite(value: ir.Value) -> ir.Value:
    if _is_complex(value):
        return stablehlo.complex(_finite(stablehlo.real(value)), _finite(stablehlo.imag(value)))
    # Compared with itself, not with a constant, so that bounded dynamic shapes work too.
    finite = stablehlo.is_finite(value)
    zero = stablehlo.convert(value.type, stablehlo.xor(finite, finite))
    return stablehlo.select(finite, value, zero)
