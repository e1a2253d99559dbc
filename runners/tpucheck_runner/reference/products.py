"""Matrix products as a TPU's matrix unit computes them: bfloat16 parts, summed in float32.

This shares no code with the rewriter, so that a slip in either shows as a mismatch.
"""

import copy
import random
from collections.abc import Callable
from typing import Any

import torch

from tpucheck_runner.core.messages import Precision
from tpucheck_runner.reference.noise import uniform
from tpucheck_runner.reference.quick_products import Bilinear, quickened

aten = torch.ops.aten

_PLAIN: dict[str, Bilinear] = {
    "mm": torch.mm,
    "bmm": torch.bmm,
    "mv": torch.mv,
    "dot": torch.dot,
    "vdot": torch.vdot,
}
# beta * first + alpha * product(second, third)
_WITH_ADDEND: dict[str, Bilinear] = {
    "addmm": torch.mm,
    "_addmm_activation": torch.mm,
    "baddbmm": torch.bmm,
    "addmv": torch.mv,
    "addbmm": lambda a, b: torch.bmm(a, b).sum(0),
}
_SPLIT_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.complex64)
_LARGE_OPERAND = 1 << 12
SHAKE = 2**-5


def _name(op: Any) -> str:
    return str(op.overloadpacket.__name__).rstrip("_")


def is_product(op: Any) -> bool:
    convolutions = ("convolution", "_convolution", "convolution_backward")
    return op.namespace == "aten" and _name(op) in (*_PLAIN, *_WITH_ADDEND, *convolutions)


class MatrixUnit:
    """Seed 0 is exact. Other seeds round differently by the same amount, to show the spread."""

    def __init__(self, precision: Precision, seed: int, rounds_vectors: bool = False) -> None:
        self.precision = precision
        # v7x gives a matrix times a vector to its matrix unit. v5e and v6e do it in float32.
        self._rounds_vectors = rounds_vectors
        self._random = random.Random(seed) if seed else None
        self._generator = torch.Generator().manual_seed(seed)

    def at(self, precision: Any) -> "MatrixUnit":
        twin = copy.copy(self)
        twin.precision = precision
        return twin

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = _name(op)
        operands = [a for a in args[:3] if isinstance(a, torch.Tensor)]
        if args[1].dtype not in _SPLIT_DTYPES or any(a.layout != torch.strided for a in operands):
            return op(*args, **kwargs)
        if name == "convolution_backward":
            return self._convolution_backward(*args)
        dtype = args[0].dtype if name in _WITH_ADDEND else args[1].dtype
        result = self._narrow(self._product(op, name, args, kwargs), dtype)
        if "out" in kwargs:
            return kwargs["out"].resize_(result.shape).copy_(result)
        return args[0].copy_(result) if op._schema.is_mutable else result

    def _product(
        self, op: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> torch.Tensor:
        if name in _PLAIN:
            return self.multiply(_PLAIN[name], args[0], args[1], self._is_vector_product(*args[:2]))
        if name not in _WITH_ADDEND:
            image, weight, bias, *geometry = args
            # One weight for each channel is only a scaling.
            scales = 1 < geometry[5] == weight.numel()
            result = self.multiply(lambda a, b: op(a, b, None, *geometry), image, weight, scales)
            return result if bias is None else result + bias.reshape(-1, *[1] * (result.ndim - 2))
        result = self.multiply(
            _WITH_ADDEND[name], args[1], args[2], self._is_vector_product(*args[1:3])
        )
        if (alpha := kwargs.get("alpha", 1)) != 1:
            result *= alpha
        if (beta := kwargs.get("beta", 1)) != 0:
            result.add_(args[0], alpha=beta)
        if name == "_addmm_activation":
            return torch.nn.functional.gelu(result) if kwargs.get("use_gelu") else result.relu()
        return result

    def _convolution_backward(
        self, gradient: torch.Tensor, image: torch.Tensor, weight: torch.Tensor, *rest: Any
    ) -> tuple[torch.Tensor | None, ...]:
        *geometry, wanted = rest

        def part(index: int, *operands: torch.Tensor) -> torch.Tensor:
            only = [position == index for position in range(3)]
            result: torch.Tensor = aten.convolution_backward(*operands, *geometry, only)[index]
            return result

        wide_image, wide_weight = _widen(image), _widen(weight)
        parts: list[Callable[[], torch.Tensor]] = [
            lambda: self.multiply(lambda g, w: part(0, g, wide_image, w), gradient, weight),
            lambda: self.multiply(lambda g, x: part(1, g, x, wide_weight), gradient, image),
            lambda: part(2, _widen(gradient), wide_image, wide_weight),
        ]
        return tuple(
            self._narrow(compute(), gradient.dtype) if want else None
            for compute, want in zip(parts, wanted, strict=True)
        )

    def _is_vector_product(self, left: torch.Tensor, right: torch.Tensor) -> bool:
        """Whether libtpu makes it a multiplication and a sum, in float32 at every level."""
        vectors = [left.ndim == 1 or left.shape[-2] == 1, right.ndim == 1 or right.shape[-1] == 1]
        return left.shape[-1] == 1 or (all if self._rounds_vectors else any)(vectors)

    def multiply(
        self, product: Bilinear, left: torch.Tensor, right: torch.Tensor, in_float32: bool = False
    ) -> torch.Tensor:
        if left.dtype == right.dtype == torch.bfloat16:
            return product(left.float(), right.float())
        left, right = _widen(left), _widen(right)
        if self._random is None:
            return product(left, right) if in_float32 else self._passes(product, left, right)
        scales = [self._dither(left), self._dither(right)]
        left, right = left * scales[0], right * scales[1]
        # Six passes are as exact as float32, and cost six times as much.
        plain = in_float32 or self.precision == "highest"
        result = product(left, right) if plain else self._passes(product, left, right)
        return result.div_(scales[0] * scales[1])

    def _dither(self, operand: torch.Tensor) -> float:
        """Scaling moves each value to another place between two bfloat16 numbers."""
        assert self._random is not None
        sample = operand[..., :8] if operand.numel() > 4096 else operand
        # A TPU loses nothing on operands such as one-hot masks, so neither may we.
        if torch.equal(_round(sample), sample) and torch.equal(_round(operand), operand):
            return 1.0
        return self._random.uniform(0.5, 1.0)

    def _passes(self, plain: Bilinear, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        product = quickened(plain, a, b)
        if self.precision == "medium":
            return product(_round(a), _round(b))
        a1, b1 = _truncate(a), _truncate(b)
        ra, rb = a - a1, b - b1
        # In a large product, the parts that meet one part are added first, which is exact.
        is_large, leading = min(a.numel(), b.numel()) >= _LARGE_OPERAND, b1
        if is_large and self.precision == "high":
            corrections, leading = product(_round(ra), b1), _round(rb).add_(b1)
            if not leading.sum().isfinite():
                leading = leading.where(leading.isfinite(), b)
        elif is_large:
            corrections = product(_round(ra), _round(rb)).add_(product(ra, b1))
            corrections.add_(product(a1, rb))
        elif self.precision == "high":
            corrections = product(_round(ra), b1).add_(product(a1, _round(rb)))
        else:
            a2, b2 = _truncate(ra), _truncate(rb)
            corrections = product(_truncate(ra - a2), b1).add_(product(a1, _truncate(rb - b2)))
            for pair in ((_round(ra), _round(rb)), (a2, b1), (a1, b2)):
                corrections.add_(product(*pair))
        # At highest, the rounding of this sum is all the error that there is.
        total = (plain if self.precision == "highest" else product)(a1, leading)
        # An infinite operand leaves NaN in its smaller parts. The leading product carries it.
        return corrections.nan_to_num_(0, 0, 0).add_(total)

    def _narrow(self, result: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if result.dtype != dtype and self._random is not None:
            nudge = uniform(result.shape, self._generator) - 0.5
            result = result * (1 + nudge * torch.finfo(dtype).eps / 2)
        return result.to(dtype)


class ShakenUnit(MatrixUnit):
    """Moves every product's result by far more than bfloat16 rounds, to show all that it feeds.

    The two directions mirror each other, so of two values that nearly draw, each wins in one.
    """

    def __init__(self, direction: int) -> None:
        super().__init__("medium", seed=0)
        self._shake = direction * SHAKE

    def multiply(
        self, product: Bilinear, left: torch.Tensor, right: torch.Tensor, in_float32: bool = False
    ) -> torch.Tensor:
        result = super().multiply(product, left, right, in_float32)
        return result * (1 + self._shake * (1 + uniform(result.shape, self._generator)))


def _widen(tensor: torch.Tensor) -> torch.Tensor:
    """The parts are cut from the stored bits, which lack a lazy conjugation or negation."""
    tensor = tensor.resolve_conj().resolve_neg()
    return tensor if tensor.is_complex() else tensor.float()


def _round(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return torch.complex(_round(tensor.real), _round(tensor.imag))
    return tensor.bfloat16().float()


def _truncate(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return torch.complex(_truncate(tensor.real), _truncate(tensor.imag))
    return (tensor.view(torch.int32) & -0x10000).view(torch.float32)
