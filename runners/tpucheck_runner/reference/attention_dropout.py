"""Finds the mask that a fused attention draws within itself, and never shows.

With queries and keys of zero, every weight is alike. With values that are one-hot, the result is
those weights, and is zero where one was dropped. The generator is put back for the real call.
"""

from typing import Any

import torch


def arguments_with_dropout(op: Any, args: Any, kwargs: Any) -> dict[str, Any] | None:
    """By name, if this is a fused attention's forward pass and it drops weights."""
    name = op.overloadpacket.__name__
    if not name.startswith("_scaled_dot_product") or name.endswith("backward"):
        return None
    given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
    return given if given.get("dropout_p") else None


def dropout_mask(op: Any, given: dict[str, Any]) -> torch.Tensor | None:
    """True where a weight is kept. None where that depends on the attention's own mask."""
    unmasked = {name: None for name in given if name in ("attn_bias", "attn_mask")}
    kept = _kept(op, given | unmasked | {"is_causal": False})
    return None if (_kept(op, given) & ~kept).any() else kept


def _kept(op: Any, given: dict[str, Any]) -> torch.Tensor:
    value = given["value"]
    positions, width = value.shape[-2:]
    zeros = {name: torch.zeros_like(given[name]) for name in ("query", "key")}
    parts = []
    for start in range(0, positions, width):
        one_hot = torch.arange(positions)[:, None] == torch.arange(start, start + width)
        values = one_hot.to(value.dtype).expand(value.shape).contiguous().to(value.device)
        with torch.random.fork_rng([value.device], device_type=value.device.type):
            parts.append(op(**given | zeros | {"value": values})[0].cpu().nan_to_num() != 0)
    return torch.cat(parts, -1)[..., :positions].contiguous()
