"""Operators that are continuous, but whose gradients jump.

Kinks are so many that no run is held to them, and the yardsticks tip their fair share unaided.
One more run tips the nearest few, which covers the rare one.
"""

from collections.abc import Callable
from typing import Any

import torch

from tpucheck_runner.core.dispatch import is_backward
from tpucheck_runner.reference.choices import Args, Call, Choice, Decision, Tip
from tpucheck_runner.reference.noise import uniform

KINKS_TIPPED = 4

# Takes the operand's values and all arguments. Gives each value's offset from its nearest kink.
Offsets = Callable[[torch.Tensor, Args], torch.Tensor]


def _from_zero(values: torch.Tensor, args: Args) -> torch.Tensor:
    return values


def _from_either(values: torch.Tensor, low: float, high: float) -> torch.Tensor:
    return values - torch.where(values < (low + high) / 2, low, high)


def _from_pixels(grid: torch.Tensor, image: torch.Tensor, corners: bool) -> torch.Tensor:
    """From the centre of the nearest pixel, in the grid's own units."""
    sizes = grid.new_tensor(image.shape[:1:-1])
    scale = (sizes - int(corners)).clamp_min(1) / 2
    pixels = grid * scale + (sizes - 1) / 2
    return (pixels - pixels.round()) / scale


_GRID: tuple[int, Offsets] = (2, lambda grid, args: _from_pixels(grid, args[1], args[5]))
# The operand's position, and its offsets. A ReLU's backward pass no longer knows its operand.
_AT_POINTS: dict[str, tuple[int, Offsets]] = {
    "relu": (0, _from_zero),
    "relu_": (0, _from_zero),
    "sgn": (0, _from_zero),
    "leaky_relu_backward": (1, _from_zero),
    "rrelu_with_noise_backward": (1, _from_zero),
    "_prelu_kernel_backward": (1, _from_zero),
    "elu_backward": (5, _from_zero),
    "hardtanh_backward": (1, lambda values, args: _from_either(values, args[2], args[3])),
    "hardswish_backward": (1, lambda values, args: _from_either(values, -3, 3)),
    "hardsigmoid_backward": (1, lambda values, args: _from_either(values, -3, 3)),
    "softshrink_backward": (1, lambda values, args: _from_either(values, -args[2], args[2])),
    "grid_sampler_2d_backward": _GRID,
    "grid_sampler_3d_backward": _GRID,
}
_POOLS = frozenset(
    {"max_pool2d_with_indices", "max_pool3d_with_indices"}
    | {"adaptive_max_pool2d", "adaptive_max_pool3d"}
)
_BILINEAR = 0


class Kink(Decision):
    @staticmethod
    def operand_in(call: Call) -> torch.Tensor | None:
        name, args = call.name, call.args
        if name == "eq":
            return args[0] - args[1] if _finds_extremes(*args[:2]) else None
        if name in _POOLS or name in ("relu", "relu_"):
            return args[0] if call.training else None
        if name not in _AT_POINTS or not is_backward() or _is_smooth(name, args):
            return None
        operand: torch.Tensor = args[_AT_POINTS[name][0]]
        return operand

    def held(self, choice: Choice) -> Any:
        return self.call.run()

    def tipped(self, choice: Choice, tip: Tip) -> Any:
        result, choice.kinked = _with_kinks_tipped(self.call, choice.operand, choice.reach())
        return result


def _finds_extremes(a: torch.Tensor, b: Any) -> bool:
    """As the backward pass of `amax` does, by comparing each value with the result."""
    is_reduced = isinstance(b, torch.Tensor) and a.numel() != b.numel()
    return is_reduced and a.is_floating_point() and b.is_floating_point() and is_backward()


def _is_smooth(name: str, args: Args) -> bool:
    if name.startswith("grid_sampler"):
        return args[3] != _BILINEAR or not args[6][1]
    if name == "elu_backward":
        return bool(args[1] * args[3] == 1)
    return name == "sgn" and not args[0].is_floating_point()


def _with_kinks_tipped(call: Call, recorded: torch.Tensor, reach: torch.Tensor) -> tuple[Any, bool]:
    """The operator's result, and whether any kink was near enough to tip."""
    args = call.args
    if call.name in _POOLS:
        values, indices = call.run()
        shake = uniform(args[0].shape, torch.Generator().manual_seed(0)) - 0.5
        _, others = call.run_with(0, args[0] + (shake * reach).to(args[0].dtype))
        return (values, others), not torch.equal(indices, others)
    if call.name == "eq":
        near = _nearest(recorded, reach)
        return call.run() | near, bool(near.any())
    position, offsets_of = _AT_POINTS[call.name]
    offsets, operand = offsets_of(recorded, args), args[position]
    near = _nearest(offsets, reach)
    tipped = operand if call.op._schema.is_mutable else operand.clone()
    tipped[near] = (recorded[near] - 2 * offsets[near]).to(operand.dtype)
    return call.run_with(position, tipped), bool(near.any())


def _nearest(offsets: torch.Tensor, reach: torch.Tensor) -> torch.Tensor:
    distance = offsets.abs()
    distance = torch.where((distance > 0) & (distance < reach), distance, torch.inf).flatten()
    nearest = distance.topk(min(KINKS_TIPPED, len(distance)), largest=False)
    marks = torch.zeros_like(distance, dtype=torch.bool)
    return marks.index_put_((nearest.indices,), nearest.values.isfinite()).view(offsets.shape)
