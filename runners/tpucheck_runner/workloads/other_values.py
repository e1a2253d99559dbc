"""Inputs for the second call: the same shapes and kinds of value, and yet others.

Nothing says which values a model accepts, so the reference tries these from the boldest down.
"""

from collections.abc import Callable, Sequence

import torch

from tpucheck_runner.core.arguments import converted

# No power of two, so that every value rounds anew. Below one, so that ranges still hold.
SCALE = 0.875
# Additive masks fill with this and beyond.
LARGEST_FILL = -1e4


def is_mask(tensor: torch.Tensor) -> bool:
    if tensor.is_complex() or tensor.dtype == torch.bool:
        return not tensor.is_complex()
    fills = tensor <= LARGEST_FILL if tensor.is_floating_point() else False
    return bool(((tensor == 0) | (tensor == 1) | fills).all())


def _is_real(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _scaled(tensor: torch.Tensor, rows: int) -> torch.Tensor:
    return tensor * SCALE if _is_real(tensor) and not is_mask(tensor) else tensor


def _other_rows(tensor: torch.Tensor, rows: int) -> torch.Tensor:
    # A square mask is one over positions, and moving its rows would undo `is_causal`.
    is_square_mask = tensor.shape == (rows, rows) and is_mask(tensor)
    has_rows = tensor.ndim > 1 and len(tensor) == rows and not is_square_mask
    return _scaled(tensor.roll(1, 0) if has_rows else tensor, rows)


def _other_reals(tensor: torch.Tensor, rows: int) -> torch.Tensor:
    tensor = _other_rows(tensor, rows)
    return (
        tensor.roll(1, -1) if tensor.ndim and _is_real(tensor) and not is_mask(tensor) else tensor
    )


def _other_everything(tensor: torch.Tensor, rows: int) -> torch.Tensor:
    tensor = _other_reals(tensor, rows)
    if _is_real(tensor) or is_mask(tensor):
        return tensor
    if tensor.numel() == 1:
        return tensor - 1
    steps = tensor.long().diff()
    if (steps >= 0).all() or (steps <= 0).all():
        # Offsets, lengths and positions must stay in order, and within their range.
        return torch.where(tensor > tensor.min(), tensor - 1, tensor)
    return tensor.roll(1, -1)


VARIATIONS: list[Callable[[torch.Tensor, int], torch.Tensor]] = [
    _other_everything,
    _other_reals,
    _other_rows,
    _scaled,
    lambda tensor, rows: tensor,
]


@torch.no_grad()
def other_values(tensors: Sequence[torch.Tensor], variation: int) -> list[torch.Tensor]:
    rows = next((tensor.size(0) for tensor in tensors if tensor.ndim), 0)
    copies = converted(tensors, torch.clone)
    for old, new in zip(tensors, copies, strict=True):
        if old.layout == torch.strided and not old.is_nested and old.numel():
            # A broadcast stays one.
            distinct = tuple(slice(None) if step else slice(1) for step in old.stride())
            new[distinct] = VARIATIONS[variation](old, rows)[distinct]
    return copies
