"""Large products through oneDNN, which on AMD's processors is over twice as fast as MKL.

Its longer sums round up to twice as much, which would loosen a limit. So it serves only where a
coarser rounding hides float32's own.
"""

from collections.abc import Callable

import torch

Bilinear = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

# Below this many multiplications, oneDNN's set-up costs more than it saves.
FEWEST_STEPS = 1 << 24
SAMPLED_COLUMNS = 8
LEAST_FINE_SHARE = 1 / 4


def quickened(product: Bilinear, left: torch.Tensor, right: torch.Tensor) -> Bilinear:
    """The same product, for parts of these two operands."""
    is_matrix = right.ndim >= 2 and right.shape[:-2].numel() == 1 and left.ndim == right.ndim
    is_plain = product in (torch.mm, torch.matmul) and left.dtype == right.dtype == torch.float32
    is_large = is_matrix and left.numel() * right.shape[-1] >= FEWEST_STEPS
    can_serve = is_plain and is_large and torch._C._has_mkldnn
    return _linear if can_serve and (_is_fine(left) or _is_fine(right)) else product


def _is_fine(operand: torch.Tensor) -> bool:
    """Whether enough values have bits that two bfloat16 parts cannot hold."""
    sample = operand[..., :: max(1, operand.shape[-1] // SAMPLED_COLUMNS)]
    last_bits = sample.view(torch.int32) & 0xFF
    return int(last_bits.count_nonzero()) > LEAST_FINE_SHARE * sample.numel()


def _linear(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    weight = right.reshape(right.shape[-2:]).T
    result: torch.Tensor = torch.ops.mkldnn._linear_pointwise(left, weight, None, "none", [], "")
    return result
