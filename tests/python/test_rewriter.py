import pytest
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from tpucheck_rewriter import program

MATRIX = "tensor<4x4xf32>"


def in_a_loop_and_a_function(settings):
    product = f"stablehlo.dot_general %a, %a, contracting_dims = [1] x [0]{settings}"
    return f"""
    func.func private @square(%a: {MATRIX}) -> {MATRIX} {{
      %0 = {product} : ({MATRIX}, {MATRIX}) -> {MATRIX}
      return %0 : {MATRIX}
    }}
    func.func @main(%start: {MATRIX}, %go: tensor<i1>) -> {MATRIX} {{
      %0 = stablehlo.while(%a = %start) : {MATRIX}
      cond {{ stablehlo.return %go : tensor<i1> }} do {{
        %1 = {product} : ({MATRIX}, {MATRIX}) -> {MATRIX}
        %2 = func.call @square(%1) : ({MATRIX}) -> {MATRIX}
        stablehlo.return %2 : {MATRIX}
      }}
      return %0 : {MATRIX}
    }}"""


def rewritten(text):
    code = stablehlo.serialize_portable_artifact_str(text, stablehlo.get_current_version())
    with ir.Context() as context:
        stablehlo.register_dialect(context)
        return str(stablehlo.deserialize_portable_artifact(context, program.rewrite(code).code))


@pytest.mark.parametrize(
    ("level", "passes"), [(None, 1), ("DEFAULT", 1), ("HIGH", 3), ("HIGHEST", 6)]
)
def test_each_product_becomes_its_passes_wherever_it_stands(level, passes):
    settings = f", precision = [{level}, {level}]" if level else ""
    text = rewritten(in_a_loop_and_a_function(settings))
    assert text.count("stablehlo.dot_general") == 2 * passes
    assert text.count("format = e8m7") == 4


def of_one_product(left, right, result):
    types = [f"tensor<{shape}xf32>" for shape in (left, right, result)]
    return f"""func.func @main(%a: {types[0]}, %b: {types[1]}) -> {types[2]} {{
      %0 = stablehlo.dot_general %a, %b, batching_dims = [0] x [0], contracting_dims = [2] x [1]
        : ({types[0]}, {types[1]}) -> {types[2]}
      return %0 : {types[2]} }}"""


@pytest.mark.parametrize(
    ("shapes", "rounded"),
    [
        (("3x1x8", "3x8x4", "3x1x4"), False),
        (("3x4x8", "3x8x1", "3x4x1"), False),
        (("3x4x1", "3x1x4", "3x4x4"), False),
        (("1x2x2", "1x2x2", "1x2x2"), True),
    ],
)
def test_only_a_product_of_two_matrices_is_rounded(shapes, rounded):
    assert ("e8m7" in rewritten(of_one_product(*shapes))) == rounded


@pytest.mark.parametrize(
    "left",
    ["tensor<8x4xf32>", "tensor<?x4xf32, #stablehlo.bounds<8, ?>>"],
    ids=["static", "bounded"],
)
def test_a_computed_operand_is_split_behind_a_barrier(left):
    text = f"""func.func @main(%a: {left}, %b: {MATRIX}) -> {left} {{
      %0 = stablehlo.multiply %a, %a : {left}
      %1 = stablehlo.dot_general %0, %b, contracting_dims = [1] x [0], precision = [HIGH, HIGH]
        : ({left}, {MATRIX}) -> {left}
      return %1 : {left} }}"""
    assert rewritten(text).count("stablehlo.optimization_barrier") == 1


def test_a_product_that_cannot_be_rewritten_fails_the_program():
    algorithm = (
        ", algorithm = <lhs_precision_type = tf32, rhs_precision_type = tf32,"
        " accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1,"
        " num_primitive_operations = 3, allow_imprecise_accumulation = false>"
    )
    with pytest.raises(NotImplementedError, match="algorithm"):
        rewritten(in_a_loop_and_a_function(algorithm))
