"""The operations that compute each value by itself."""

from collections.abc import Callable
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import chlo, stablehlo

from tpucheck_rewriter import values
from tpucheck_rewriter.mosaic.kernel import UntranslatableError

# Takes the Mosaic operation, and then its operands as tensors.
Translation = Callable[..., ir.Value]

_SAME = {
    "add": "arith.addf arith.addi",
    "subtract": "arith.subf arith.subi",
    "multiply": "arith.mulf arith.muli",
    "divide": "arith.divf arith.divsi",
    "remainder": "arith.remf arith.remsi",
    "maximum": "arith.maximumf arith.maxsi",
    "minimum": "arith.minimumf arith.minsi",
    "negate": "arith.negf",
    "and_": "arith.andi",
    "or_": "arith.ori",
    "xor": "arith.xori",
    "shift_left": "arith.shli",
    "shift_right_arithmetic": "arith.shrsi",
    "shift_right_logical": "arith.shrui",
    "select": "arith.select",
    "abs": "math.absf math.absi",
    "exponential": "math.exp",
    "exponential_minus_one": "math.expm1",
    "log": "math.log",
    "log_plus_one": "math.log1p",
    "power": "math.powf",
    "sqrt": "math.sqrt",
    "rsqrt": "math.rsqrt",
    "tanh": "math.tanh",
    "sine": "math.sin",
    "cosine": "math.cos",
    "tan": "math.tan",
    "atan2": "math.atan2",
    "floor": "math.floor",
    "ceil": "math.ceil",
    "round_nearest_afz": "math.round",
    "round_nearest_even": "math.roundeven",
    "count_leading_zeros": "math.ctlz",
    "popcnt": "math.ctpop",
}
_UNSIGNED = {"divide": "divui", "remainder": "remui", "maximum": "maxui", "minimum": "minui"}
_INTEGER_TESTS = ["EQ", "NE", "LT", "LE", "GT", "GE", "LT", "LE", "GT", "GE"]
_FIRST_UNSIGNED_TEST = 6
_ORDERED_TESTS = {1: "EQ", 2: "GT", 3: "GE", 4: "LT", 5: "LE", 6: "NE"}
_ORDERED, _UNORDERED = 7, 14
_LOG_OF_TWO = 0.6931471805599453


def _as_unsigned(value: ir.Value) -> ir.Value:
    width = value.type.element_type.width
    unsigned = ir.RankedTensorType.get(value.type.shape, ir.IntegerType.get_unsigned(width))
    return value if width == 1 else stablehlo.bitcast_convert(unsigned, value)


def _same(name: str) -> Translation:
    return lambda op, *operands: getattr(stablehlo, name)(*operands)


def _unsigned(name: str) -> Translation:
    return lambda op, a, b: stablehlo.bitcast_convert(
        a.type, getattr(stablehlo, name)(_as_unsigned(a), _as_unsigned(b))
    )


def _is_nan(value: ir.Value) -> ir.Value:
    return values.compare(value, "NE", value)


def _compare_integers(op: Any, a: ir.Value, b: ir.Value) -> ir.Value:
    test = op.attributes["predicate"].value
    if test >= _FIRST_UNSIGNED_TEST:
        a, b = _as_unsigned(a), _as_unsigned(b)
    return values.compare(a, _INTEGER_TESTS[test], b)


def _compare_floats(op: Any, a: ir.Value, b: ir.Value) -> ir.Value:
    """Tests 1 to 7 are false beside a NaN, and 8 to 14 are the same tests but true there."""
    test = op.attributes["predicate"].value
    unordered = stablehlo.or_(_is_nan(a), _is_nan(b))
    if test in (_ORDERED, _UNORDERED):
        return unordered if test == _UNORDERED else stablehlo.not_(unordered)
    if test % _ORDERED not in _ORDERED_TESTS or not 0 < test < _UNORDERED:
        raise UntranslatableError(f"arith.cmpf with predicate {test}")
    holds = values.compare(a, _ORDERED_TESTS[test % _ORDERED], b)
    # For the ordered NE, which is Pallas's !=, libtpu emits the instruction that is true of a NaN.
    beside_nan = test > _ORDERED or _ORDERED_TESTS[test] == "NE"
    return stablehlo.select(unordered, values.filled(holds.type, int(beside_nan)), holds)


def convert(op: Any, value: ir.Value) -> ir.Value:
    target = values.tensor_of(op.result.type)
    if "rounding_mode" in op.attributes:
        to_integer = isinstance(target.element_type, ir.IntegerType)
        nearest = "nearest_even" in str(op.attributes["rounding_mode"])
        if to_integer and nearest:
            value = stablehlo.round_nearest_even(value)
        elif not to_integer and not nearest:
            raise UntranslatableError(f"{op.name} towards zero")
    if str(value.type.element_type) == "f32" and str(target.element_type) == "bf16":
        # XLA's CPU compiler may otherwise keep the bits that the kernel drops.
        value = stablehlo.reduce_precision(value, 8, 7)
    return stablehlo.convert(target, value)


def _extend_sign(op: Any, value: ir.Value) -> ir.Value:
    wide = convert(op, value)
    return stablehlo.negate(wide) if value.type.element_type.width == 1 else wide


def _truncate_integer(op: Any, value: ir.Value) -> ir.Value:
    to_one_bit = values.element_of(op.result.type).width == 1
    return convert(op, stablehlo.and_(value, values.filled(value.type, 1)) if to_one_bit else value)


def _bitcast(op: Any, value: ir.Value) -> ir.Value:
    target = values.tensor_of(op.result.type)
    if target.shape != value.type.shape:
        raise UntranslatableError(f"{op.name} to another width")
    return stablehlo.bitcast_convert(target, value)


def _power_of_two(op: Any, x: ir.Value) -> ir.Value:
    """XLA's `power` calls libm for each value, which took a tenth of attention's time."""
    if str(x.type.element_type) != "f32":
        return stablehlo.power(values.filled(x.type, 2.0), x)
    words = ir.RankedTensorType.get(x.type.shape, ir.IntegerType.get_signless(32))
    x = stablehlo.clamp(values.filled(x.type, -127), x, values.filled(x.type, 128))
    # The whole part becomes an exponent, so that only a fraction is rounded by the multiplication.
    whole = stablehlo.minimum(stablehlo.round_nearest_even(x), values.filled(x.type, 127))
    fraction = stablehlo.multiply(stablehlo.subtract(x, whole), values.filled(x.type, _LOG_OF_TWO))
    exponent = stablehlo.add(stablehlo.convert(words, whole), values.filled(words, 127))
    scale = stablehlo.shift_left(exponent, values.filled(words, 23))
    return stablehlo.multiply(
        stablehlo.exponential(fraction), stablehlo.bitcast_convert(x.type, scale)
    )


def _reciprocal(op: Any, value: ir.Value) -> ir.Value:
    if "approx" in op.attributes and op.attributes["approx"].value:
        raise UntranslatableError("an approximate tpu.reciprocal, whose error only a TPU shows")
    return stablehlo.divide(values.filled(value.type, 1.0), value)


def _ignoring_nan(choose: Callable[[ir.Value, ir.Value], ir.Value]) -> Translation:
    return lambda op, a, b: stablehlo.select(
        _is_nan(a), b, stablehlo.select(_is_nan(b), a, choose(a, b))
    )


ELEMENTWISE: dict[str, Translation] = {
    **{op: _same(name) for name, ops in _SAME.items() for op in ops.split()},
    **{f"arith.{op}": _unsigned(name) for name, op in _UNSIGNED.items()},
    **{
        f"{dialect}.{name}": convert
        for dialect in ("arith", "tpu")
        for name in ("extf", "truncf", "sitofp", "fptosi", "index_cast")
    },
    **dict.fromkeys(
        ["arith.extui", "arith.uitofp", "tpu.uitofp"], lambda op, x: convert(op, _as_unsigned(x))
    ),
    **dict.fromkeys(["arith.bitcast", "tpu.bitcast"], _bitcast),
    "arith.extsi": _extend_sign,
    "arith.trunci": _truncate_integer,
    "arith.cmpi": _compare_integers,
    "arith.cmpf": _compare_floats,
    "arith.maxnumf": _ignoring_nan(stablehlo.maximum),
    "arith.minnumf": _ignoring_nan(stablehlo.minimum),
    "math.erf": lambda op, x: chlo.erf(x),
    "math.exp2": _power_of_two,
    "math.log2": lambda op, x: stablehlo.divide(
        stablehlo.log(x), values.filled(x.type, _LOG_OF_TWO)
    ),
    "tpu.reciprocal": _reciprocal,
    "tpu.weird": lambda op, x: stablehlo.not_(stablehlo.is_finite(x)),
    "tpu.assume_multiple": lambda op, x: x,
}
