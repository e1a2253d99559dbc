import pytest
import torch
from pydantic import ValidationError
from tpucheck_runner.core.messages import Envelope
from tpucheck_runner.core.placement import Placement, installed
from tpucheck_runner.core.subject import Subject
from tpucheck_runner.reference.arithmetic import Arithmetic
from tpucheck_runner.reference.functions import InexactFunctions
from tpucheck_runner.reference.products import MatrixUnit
from tpucheck_runner.reference.quick_products import quickened


def under(arithmetic, function):
    with arithmetic.applied():
        return function()


def relative(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def test_the_yardstick_gives_a_real_tpus_digits():
    left = torch.tensor([[0.3744, 0.1656], [0.4707, 0.1663]])
    right = torch.tensor([[0.3946, 0.1186], [0.1569, 0.3145]])
    medium = under(Arithmetic(matrix_unit=MatrixUnit("medium", 0)), lambda: left @ right)
    assert torch.equal(medium, torch.tensor([[0.17405128, 0.09669876], [0.21180916, 0.10805416]]))
    diagonal = torch.eye(2) * 1.2
    highest = under(Arithmetic(matrix_unit=MatrixUnit("highest", 0)), lambda: diagonal @ diagonal)
    assert highest[0, 0].item() == 1.4400001764297485


@pytest.mark.parametrize(("precision", "bits"), [("medium", 8), ("high", 14), ("highest", 22)])
def test_the_yardstick_meets_pytorch_xlas_bounds_for_real_tpus(precision, bits):
    values = torch.empty(2, 1024).uniform_(0.99, 1.01, generator=torch.Generator().manual_seed(0))
    product = MatrixUnit(precision, 0).multiply(torch.mm, *values.diag_embed())
    worst = float((product.diagonal() - values.double().prod(0)).abs().max())
    bound = (1 + 2**-bits) ** 2 - 1
    assert bound / 4 < worst <= bound


@pytest.mark.parametrize("precision", ["high", "highest"])
def test_a_large_product_has_the_terms_of_a_small_one(precision):
    left, right = torch.randn(2, 1 << 12, generator=torch.Generator().manual_seed(0))
    left[:3] = torch.tensor([0.3, 0, torch.inf])
    right[:4] = torch.tensor([torch.finfo().max, torch.finfo().min, 0.3, -torch.inf])
    unit = MatrixUnit(precision, 0)
    halves = [
        unit.multiply(torch.mul, *pair) for pair in zip(left.chunk(2), right.chunk(2), strict=True)
    ]
    large = unit.multiply(torch.mul, left, right)
    torch.testing.assert_close(large, torch.cat(halves), rtol=2**-22, atol=0)


@pytest.mark.parametrize("precision", ["medium", "high", "highest"])
@pytest.mark.parametrize("product", [torch.mm, torch.matmul])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_quick_product_has_the_error_of_a_plain_one(precision, product, transposed):
    left, right = torch.randn(2, 64, 4096, generator=torch.Generator().manual_seed(0))
    left, right = (left.T.contiguous().T, right.T) if transposed else (left, right.T.contiguous())
    if product is torch.matmul:
        left, right = left[None, None], right[None, None]
    assert quickened(product, left, right) is not product
    unit, exact = MatrixUnit(precision, 0), left.double() @ right.double()
    quick, plain = (unit.multiply(each, left, right) for each in (product, lambda a, b: a @ b))
    assert quick.shape == plain.shape
    assert relative(quick, exact) == pytest.approx(relative(plain, exact), rel=0.01)


@pytest.mark.parametrize("precision", ["medium", "high"])
@pytest.mark.parametrize("narrow", [torch.bfloat16, torch.float16])
def test_operands_with_few_bits_keep_the_plain_product(precision, narrow):
    left, right = torch.randn(2, 64, 4096, generator=torch.Generator().manual_seed(0))
    left, right = left.to(narrow).float(), right.T.bfloat16().float()
    # A few full values do not make up for the rest.
    left[0, 0] = 1 / 3
    unit = MatrixUnit(precision, 0)
    chosen, plain = (unit.multiply(each, left, right) for each in (torch.mm, lambda a, b: a @ b))
    assert torch.equal(chosen, plain)


def test_long_attention_goes_head_by_head_to_the_same_result():
    generator = torch.Generator().manual_seed(0)
    query, key, value = torch.randn(3, 2, 2, 512, 8, generator=generator)
    mask = torch.rand(2, 1, 1, 512, generator=generator) < 0.7

    def attend():
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask)

    fused = Arithmetic(matrix_unit=MatrixUnit("high", 0), attention="default")
    assert 1e-6 < relative(under(fused, attend), attend()) < 2e-4


@pytest.mark.parametrize("lazily", [torch.conj, torch._neg_view, lambda z: z.conj().imag + 0j])
def test_the_yardstick_keeps_a_lazy_sign(lazily):
    z = torch.randn(8, 8, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    product = under(Arithmetic(matrix_unit=MatrixUnit("high", 0)), lambda: z @ lazily(z))
    assert relative(product, z @ lazily(z)) < 1e-4


@pytest.mark.parametrize("rounds_vectors", [False, True])
def test_a_matrix_times_a_vector_is_rounded_only_where_the_chip_does_so(rounds_vectors):
    matrix = torch.randn(64, 64, generator=torch.Generator().manual_seed(0))
    arithmetic = Arithmetic(matrix_unit=MatrixUnit("medium", 0, rounds_vectors))
    product = under(arithmetic, lambda: matrix @ matrix[0])
    assert (relative(product, matrix @ matrix[0]) > 1e-4) == rounds_vectors


@pytest.mark.parametrize("precision", ["medium", "high"])
def test_a_perturbation_rounds_differently_by_the_same_amount(precision):
    left, right = torch.randn(2, 64, 64, generator=torch.Generator().manual_seed(0))
    exact = left.double() @ right.double()
    plain, perturbed = (MatrixUnit(precision, s).multiply(torch.mm, left, right) for s in (0, 1))
    assert relative(perturbed, exact) == pytest.approx(relative(plain, exact), rel=0.3)
    assert relative(perturbed, plain) > relative(plain, exact)


@pytest.mark.parametrize(
    ("name", "function"),
    [("tanh", torch.tanh), ("erf", torch.nn.functional.gelu), ("exp", lambda x: x.softmax(0))],
)
def test_inexact_functions_get_the_measured_error(name, function):
    points = torch.linspace(-3, 3, 4096)
    inexact = Arithmetic(functions=InexactFunctions({name: 2e-5}, seed=1))
    error = relative(under(inexact, lambda: function(points)), function(points))
    assert error == pytest.approx(2e-5, rel=0.1)


def test_a_placement_keeps_weights_tied_and_leaves_no_trace():
    module = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    weight = module[1].weight = module[0].weight
    subject = Subject(module, None, "", "", "")
    with installed(subject, Placement(bits=64), bfloat16=False, seed=0):
        assert module[0].weight is module[1].weight
        assert module[0].weight.dtype == torch.float64
        module.register_forward_hook(lambda *_: None)
        module.cached = torch.ones(1)
    assert module[1].weight is weight
    assert weight.dtype == torch.float32
    assert not module._forward_hooks
    assert not hasattr(module, "cached")


@pytest.mark.parametrize(
    "line",
    [
        '{"version": 2, "request": {"type": "canary"}}',
        '{"version": 1, "request": {"type": "dance"}}',
        '{"version": 1, "request": {"type": "probe", "name": "views", "extra": 1}}',
    ],
)
def test_a_request_of_another_version_or_shape_is_refused(line):
    with pytest.raises(ValidationError):
        Envelope.model_validate_json(line)
