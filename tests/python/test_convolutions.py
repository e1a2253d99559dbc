"""Each quicker form against the convolution as it was written, on integers that sum exactly."""

import os

os.environ["JAX_PLATFORMS"] = "cpu"

import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.backend import get_backend, get_compile_options
from jaxlib.mlir.dialects import stablehlo
from tpucheck_rewriter import program

DTYPES = {"f32": jnp.float32, "bf16": jnp.bfloat16, "i8": jnp.int8, "complex<f32>": jnp.complex64}


def convolution(random, steps, groups=1):
    """A program with its axes in a random order, and its arguments."""

    def draw(low, high):
        return [int(random.integers(low, high + 1)) for _ in steps]

    def shuffled(sizes, spatial):
        named = [*sizes.items(), *enumerate(spatial)]
        named = [named[index] for index in random.permutation(len(named))]
        return ", ".join(str(name) for name, _ in named), [size for _, size in named]

    element = random.choice(list(DTYPES))
    positions, taps = draw(3, 4), [int(random.integers(1, 2 * step + 2)) for step in steps]
    before, after = draw(-1, 9), [count + int(random.integers(-1, 3)) for count in taps]
    lengths = [
        (count - 1) * step + 2 + low + high - width
        for count, step, low, high, width in zip(positions, steps, before, after, taps, strict=True)
    ]
    inputs = shuffled({"b": 2 * groups, "f": 5}, positions)
    kernel = shuffled({"i": 5, "o": 3 * groups}, taps)
    result = shuffled({"b": 2, "f": 3 * groups}, lengths)
    elements = element, element, "i32" if element == "i8" else element
    a, b, c = (
        f"tensor<{'x'.join(map(str, shape))}x{name}>"
        for (_, shape), name in zip((inputs, kernel, result), elements, strict=True)
    )
    padding = [list(pair) for pair in zip(before, after, strict=True)]
    reverse = str([bool(flag) for flag in draw(0, 1)]).lower()
    text = f"""func.func @main(%a: {a}, %b: {b}) -> {c} {{
      %0 = stablehlo.convolution(%a, %b) dim_numbers = [{inputs[0]}]x[{kernel[0]}]->[{result[0]}],
        window = {{pad = {padding}, lhs_dilate = {steps}, reverse = {reverse}}}
        {{batch_group_count = {groups} : i64, feature_group_count = 1 : i64}} : ({a}, {b}) -> {c}
      return %0 : {c} }}"""
    shapes = inputs[1], kernel[1]
    arrays = [jnp.asarray(random.integers(-20, 21, shape), DTYPES[element]) for shape in shapes]
    return stablehlo.serialize_portable_artifact_str(text, program.PLUGIN_VERSION), arrays


def executed(code, arrays):
    client = get_backend()
    compiled = client.compile_and_load(code, client.devices()[:1], get_compile_options(1, 1))
    return np.asarray(compiled.execute(arrays)[0])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("steps", "groups", "slow_form"),
    [
        ([16], 1, "stablehlo.convolution"),
        ([4, 5], 1, "stablehlo.convolution"),
        ([2, 3, 3], 1, "stablehlo.convolution"),
        ([2], 1, "true"),
        ([1], 4, "batch_group_count = 4"),
        ([1, 2], 3, "batch_group_count = 3"),
    ],
)
def test_a_quicker_form_gives_the_same_values(steps, groups, slow_form, seed):
    code, arrays = convolution(np.random.default_rng([seed, groups, *steps]), steps, groups)
    quicker = program.rewrite(code).code
    np.testing.assert_array_equal(executed(quicker, arrays), executed(code, arrays), strict=True)
    with program.parsed(quicker) as module:
        assert slow_form not in str(module)
