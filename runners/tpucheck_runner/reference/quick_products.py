"""Large products through oneDNN, which on AMD's processors is over twice as fast as MKL.

Its longer sums round up to twice as much, which would loosen a limit. So it serves only where a
coarser rounding hides float32's own.
"""

from collections.abc import Callable

import torch

Bilinear = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

# Below this many multiplications, oneDNN's set-up costs more than it saves.
FEWEST_STEPS = 1 << 24


def quickened(product: Bilinear, left: torch.Tensor, right: torch.Tensor) -> Bilinear:
    """The same product, for parts of these two operands."""
    is_matrix = right.ndim >= 2 and right.shape[:-2].numel() == 1 and left.ndim == right.ndim
    is_plain = product in (torch.mm, torch.matmul) and left.dtype == right.dtype == torch.float32
    is_large = is_matrix and left.numel() * right.shape[-1] >= FEWEST_STEPS
    return _linear if is_plain and is_large and torch._C._has_mkldnn else product


def _linear(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    weight = right.reshape(right.shape[-2:]).T
    result: torch.Tensor = torch.ops.mkldnn._linear_pointwise(left, weight, None, "none", [], "")
    return result
