"""Which positions of a batch are padding."""

from collections.abc import Mapping

import torch

MASK_ARGUMENTS = ("attention_mask", "decoder_attention_mask")


def padding_masks(kwargs: Mapping[str, object]) -> list[torch.Tensor]:
    by_shape: dict[torch.Size, torch.Tensor] = {}
    for name in MASK_ARGUMENTS:
        mask = kwargs.get(name)
        # An additive mask uses zero for the real positions, and so says nothing here.
        if isinstance(mask, torch.Tensor) and mask.ndim == 2 and _is_binary(mask):
            # Outputs are matched by shape, so a position that either mask keeps is judged.
            by_shape[mask.shape] = mask.bool() | by_shape.get(mask.shape, False)
    decoder_ids = kwargs.get("decoder_input_ids")
    if isinstance(decoder_ids, torch.Tensor) and "decoder_attention_mask" not in kwargs:
        # All of the decoder's positions are real, and its output would match this mask too.
        by_shape.pop(decoder_ids.shape, None)
    return [mask for mask in by_shape.values() if mask.any() and not mask.all()]


def _is_binary(mask: torch.Tensor) -> bool:
    return bool(((mask == 0) | (mask == 1)).all())
