"""The translator against Pallas's own interpreter, with JAX's CPU client in the plugin's place."""

import os

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.pallas.mosaic import tpu_info
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.extend.backend import get_backend, get_compile_options
from tpucheck_rewriter.mosaic.kernel import UntranslatableError
from tpucheck_rewriter.program import rewrite

tpu_info.registry["cpu"] = lambda: tpu_info.get_tpu_info_for_chip(tpu_info.ChipVersion.TPU_V6E, 1)
HIGHEST = jax.lax.Precision.HIGHEST
ROWS = pl.BlockSpec((8, 128), lambda i: (i, 0))
HBM = pl.BlockSpec(memory_space=pl.ANY)
KERNELS = {}


def kernel(*inputs, out=(16, 128), dtype=jnp.float32, **options):
    """Each input is a shape for normal values, or else the array itself."""

    def register(body):
        shapes = out if isinstance(out, list) else [out]
        results = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
        KERNELS[body.__name__] = body, inputs, {"out_shape": results, **options}
        return body

    return register


def translated(body, arrays, options):
    exported = jax.export.export(jax.jit(pl.pallas_call(body, **options)), platforms=["tpu"])
    code = rewrite(exported(*arrays).mlir_module_serialized).code
    client = get_backend()
    program = client.compile_and_load(code, client.devices()[:1], get_compile_options(1, 1))
    return [np.asarray(each) for each in program.execute([jnp.asarray(a) for a in arrays])]


def arrays_for(inputs, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=i).astype("f4") if isinstance(i, tuple) else i for i in inputs]


@kernel((16, 128), (16, 128))
def arithmetic(x, y, o):
    o[...] = jnp.maximum(x[...] * y[...] - 2, -x[...]) / (1 + jnp.abs(y[...]))


@kernel((16, 128), grid=(2,), in_specs=[ROWS], out_specs=[ROWS])
def functions(x, o):
    v = x[...]
    positive = jnp.exp(v) + jnp.exp2(v) + jax.nn.sigmoid(v)
    o[...] = jnp.tanh(v) + jnp.log(positive) + jax.lax.rsqrt(positive) + jnp.sin(v) * jnp.floor(v)


@kernel((16, 128), dtype=jnp.int32)
def integers(x, o):
    n = (x[...] * 1000).astype(jnp.int32)
    wide = (n.astype(jnp.uint32) >> 28).astype(jnp.int32)
    o[...] = (n // 7 + n % 5) ^ (n << 2) ^ (n >> 1) ^ wide ^ (n > 3).astype(jnp.int32)


@kernel((16, 128))
def comparisons_with_nan(x, o):
    v = jnp.sqrt(x[...])
    o[...] = jnp.where(v != v, 1.0, 0.0) + jnp.where(v < 0.5, 2.0, 0) + jnp.where(v >= 1, 4.0, 0)


@kernel((16, 256), out=(16, 256))
def softmax(x, o):
    weights = jnp.exp(x[...] - x[...].max(1, keepdims=True))
    o[...] = weights / weights.sum(1, keepdims=True) + x[...].min(0, keepdims=True)


@kernel((16, 128), out=(16, 1), dtype=jnp.int32)
def arg_max(x, o):
    o[...] = jnp.argmax(x[...], axis=1, keepdims=True)


@kernel(
    (256, 384),
    (384, 128),
    out=(256, 128),
    grid=(2, 3),
    in_specs=[
        pl.BlockSpec((128, 128), lambda i, k: (i, k)),
        pl.BlockSpec((128, 128), lambda i, k: (k, 0)),
    ],
    out_specs=[pl.BlockSpec((128, 128), lambda i, k: (i, 0))],
    scratch_shapes=[pltpu.VMEM((128, 128), jnp.float32)],
)
def blocked_product(x, y, o, total):
    @pl.when(pl.program_id(1) == 0)
    def clear():
        total[...] = jnp.zeros_like(total)

    total[...] += jnp.dot(x[...], y[...], precision=HIGHEST)

    @pl.when(pl.program_id(1) == pl.num_programs(1) - 1)
    def finish():
        o[...] = total[...] / 16


@kernel((2, 16, 128), (2, 32, 128), out=(2, 16, 32))
def batched_transposed_product(x, y, o):
    o[...] = jnp.einsum("bik,bjk->bij", x[...], y[...], precision=HIGHEST) / 16


@kernel((16, 128), (128, 128))
def bfloat16_product(x, y, o):
    left, right = x[...].astype(jnp.bfloat16), y[...].astype(jnp.bfloat16)
    o[...] = jnp.dot(left, right, preferred_element_type=jnp.float32) / 16


@kernel((20, 128), out=(20, 128), grid=(3,), in_specs=[ROWS], out_specs=[ROWS])
def last_block_sticks_out(x, o):
    o[...] = x[...] + pl.program_id(0)


@kernel(
    (3, 8, 128),
    out=(3, 128, 8),
    grid=(3,),
    in_specs=[pl.BlockSpec((None, 8, 128), lambda i: (2 - i, 0, 0))],
    out_specs=[pl.BlockSpec((None, 128, 8), lambda i: (i, 0, 0))],
)
def squeezed_reversed_transposed(x, o):
    o[...] = x[...].T


@kernel((16, 128))
def causal_mask(x, o):
    rows, columns = (jax.lax.broadcasted_iota(jnp.int32, (16, 128), axis) for axis in (0, 1))
    o[...] = jnp.where(rows * 8 >= columns, x[...], -1.0)


@kernel((16, 256), out=(16, 256))
def slices_joins_and_rolls(x, o):
    v = x[...]
    o[...] = jnp.concatenate([v[:, 128:], v[:, :128]], 1) + pltpu.roll(v, 3, 1) + v[3][None]


@kernel((32, 128), out=(32, 128))
def running_sum(x, o):
    def step(i, total):
        total += x[pl.ds(i * 8, 8), :]
        o[pl.ds(i * 8, 8), :] = total
        return total

    jax.lax.fori_loop(0, 4, step, jnp.zeros((8, 128)))


@kernel(
    np.array([37], "i4"),
    (16, 128),
    in_specs=[pl.BlockSpec(memory_space=pltpu.SMEM), pl.BlockSpec()],
)
def open_loop_and_branch(count, x, o):
    o[...] = x[...]

    def halve(n):
        o[...] = jax.lax.cond(n % 2 == 0, lambda: o[...] * 2, lambda: o[...] + 1)
        return n // 2

    jax.lax.while_loop(lambda n: n > 0, halve, count[0])


@kernel(
    np.array([2, 0], "i4"),
    (24, 128),
    grid_spec=pltpu.PrefetchScalarGridSpec(
        1,
        grid=(2,),
        in_specs=[pl.BlockSpec((8, 128), lambda i, order: (order[i], 0))],
        out_specs=[pl.BlockSpec((8, 128), lambda i, order: (i, 0))],
    ),
)
def prefetched_gather(order, x, o):
    o[...] = x[...] * order[pl.program_id(0)].astype(jnp.float32)


@kernel((16, 128), grid=(1,), in_specs=[ROWS], out_specs=[ROWS], input_output_aliases={0: 0})
def aliased_in_part(x, o):
    o[...] = -x[...]


@kernel((16, 128), out=[(16, 128), (1, 128)])
def two_results(x, centred, mean):
    mean[...] = x[...].mean(0, keepdims=True)
    centred[...] = x[...] - mean[...]


@kernel((2, 16, 128), in_specs=[HBM])
def own_copies(x, o):
    def fetch(buffer, semaphore):
        copy = pltpu.make_async_copy(x.at[1, pl.ds(8, 8)], buffer, semaphore)
        copy.start()
        copy.wait()
        o[:8], o[8:] = buffer[...], buffer[...] * 2

    pl.run_scoped(fetch, pltpu.VMEM((8, 128), jnp.float32), pltpu.SemaphoreType.DMA)


@kernel((32, 128), out=(32, 128), in_specs=[HBM], out_specs=[HBM])
def own_pipeline(x, o):
    def double(block, result):
        result[...] = block[...] * 2

    pltpu.emit_pipeline(double, grid=(4,), in_specs=[ROWS], out_specs=[ROWS])(x, o)


@pytest.mark.parametrize("name", KERNELS)
def test_the_translation_agrees_with_the_interpreter(name):
    body, inputs, options = KERNELS[name]
    arrays = arrays_for(inputs, seed=len(name))
    expected = pl.pallas_call(body, interpret=pltpu.InterpretParams(), **options)(*arrays)
    for actual, wanted in zip(translated(body, arrays, options), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5, equal_nan=False)


def on_rows(body, **options):
    shape = {"out_shape": [jax.ShapeDtypeStruct((16, 128), jnp.float32)]}
    defaults = {"grid": (2,), "in_specs": [ROWS], "out_specs": [ROWS]}
    return translated(body, arrays_for([(16, 128)]), shape | defaults | options)[0]


def add(x, o):
    o[...] += x[...]


def copy(x, o):
    o[...] = x[...]


def test_an_output_that_is_read_before_it_is_written_is_nan():
    assert np.isnan(on_rows(add)).all()


def test_a_block_that_no_step_writes_is_nan():
    assert np.isnan(on_rows(copy, grid=(1,))).all(axis=1).tolist() == [False] * 8 + [True] * 8


def test_a_block_that_is_visited_again_has_lost_its_values():
    def clear_once(x, o):
        o[...] = jnp.where(pl.program_id(0) < 2, 0, o[...])

    again = pl.BlockSpec((8, 128), lambda i: (i % 2, 0))
    assert np.isnan(on_rows(clear_once, grid=(4,), in_specs=[again], out_specs=[again])).all()


def test_a_block_out_of_bounds_spoils_the_result_and_is_not_moved_back():
    assert np.isnan(on_rows(copy, in_specs=[pl.BlockSpec((8, 128), lambda i: (2 * i, 0))])).all()


def test_a_product_takes_one_pass_unless_it_asks_for_more():
    def product(x, y, o):
        o[...] = jnp.dot(x[...], y[...]) / 16

    _, inputs, options = KERNELS["bfloat16_product"]
    arrays = arrays_for(inputs)
    np.testing.assert_allclose(
        translated(product, arrays, options),
        translated(bfloat16_product, arrays, options),
        atol=1e-6,
    )


def test_a_power_of_two_is_right_over_the_whole_range():
    def power(x, o):
        o[...] = jnp.exp2(x[...])

    def powers_of(exponents):
        given = np.resize(np.asarray(exponents, "f4"), (64, 128))
        [result] = translated(
            power, [given], {"out_shape": [jax.ShapeDtypeStruct((64, 128), "f4")]}
        )
        return result.ravel()[: len(exponents)]

    spread = np.linspace(-125.99, 127.99, 64 * 128, dtype="f4")
    np.testing.assert_allclose(powers_of(spread), np.exp2(spread.astype("f8")), rtol=2**-22.5)
    whole = np.arange(-126.0, 128)
    np.testing.assert_array_equal(powers_of(whole), np.exp2(whole))
    edges = [np.nan, np.inf, 1e30, 128, -np.inf, -1e30, -150]
    np.testing.assert_array_equal(powers_of(edges), [np.nan, *[np.inf] * 3, *[0] * 3])


def test_an_unknown_operation_is_refused_by_name():
    def random(x, o):
        pltpu.prng_seed(1)
        o[...] = x[...]

    with pytest.raises(UntranslatableError, match=r"tpu\.prng_set_seed"):
        on_rows(random)
