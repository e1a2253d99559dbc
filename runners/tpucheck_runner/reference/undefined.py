"""Finds the rows of an output that the model does not define: PyTorch's own runs disagree there."""

from collections.abc import Sequence

import torch

from tpucheck_runner.core.subject import ProblemError

# src/verdict/rows.ts reads these. A row that is merely undefined must still be finite.
UNDEFINED, NOT_FINITE = 1, 2
# Padding counts as undefined where float32 is this many times worse than at every real position.
PADDING_NOISE_RATIO = 8
# Two kernels differ by more than rounding from here on, as a share of the output's size.
KERNEL_GAP, KERNEL_GAP_ROUNDINGS = 1e-2, 64
LARGEST_ORDINARY = 1e4


def _rows(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.reshape(-1, tensor.shape[-1] if tensor.ndim > 1 else 1)


def _gaps(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The largest in each row. Mask fills agree within their own rounding."""
    agrees = (a == b) | ((a.abs() > LARGEST_ORDINARY) & ((a - b).abs() < a.abs() / 64))
    return _rows((a - b).abs().masked_fill_(agrees, 0)).amax(-1)


def padded_rows(output: torch.Tensor, masks: Sequence[torch.Tensor]) -> torch.Tensor | None:
    # In two dimensions, a hidden size that equals the length would pass for positions.
    mask = next((m for m in masks if output.ndim > 2 and output.shape[:2] == m.shape), None)
    if mask is None:
        return None
    return ~mask.reshape(*mask.shape, *[1] * (output.ndim - 3)).expand(output.shape[:-1]).flatten()


def undefined_rows(
    name: str,
    reference: torch.Tensor,
    plain: torch.Tensor,
    fused: torch.Tensor | None,
    padded: torch.Tensor | None,
) -> torch.Tensor | None:
    """`plain` is the float32 run, and `fused` the same with PyTorch's fast kernels left on."""
    if not plain.is_floating_point() or not plain.numel():
        return None
    has_fused = fused is not None and fused.shape == plain.shape and not torch.equal(fused, plain)
    if padded is None and not has_fused:
        return None
    rounding = _gaps(reference, plain.to(reference.dtype))
    marks = torch.zeros_like(rounding, dtype=torch.uint8)
    ordinary = reference.where(reference.abs() < LARGEST_ORDINARY, 0)
    size = float(ordinary.square().mean().sqrt())
    epsilon = torch.finfo(plain.dtype).eps
    if fused is not None and has_fused:
        gap = size * max(KERNEL_GAP, KERNEL_GAP_ROUNDINGS * epsilon)
        # Where float32 is itself that far out, the output is noise, which has its own rule.
        if float(rounding.nan_to_num(0).max()) < gap / PADDING_NOISE_RATIO:
            marks[_gaps(plain, fused) > gap] = UNDEFINED
        if marks.all():
            message = f"PyTorch's own fast and plain kernels give different values for {name}."
            raise ProblemError("unstable-reference", message)
    if padded is not None:
        noise = max(float(rounding[~padded].max()), size * epsilon)
        marks[padded & (rounding > PADDING_NOISE_RATIO * noise)] = UNDEFINED
        marks[padded & ~rounding.isfinite()] = NOT_FINITE
    return marks if marks.any() else None
