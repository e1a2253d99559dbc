"""Making a config small while keeping its sizes in agreement and one layer of each kind.

The rules go by the names of settings, which transformers' architectures largely share.
"""

import copy
from typing import Any

import torch

from tpucheck_runner.core.subject import ProblemError
from tpucheck_runner.loading.shrinking.counts import cap_counts, shrink_pictures
from tpucheck_runner.loading.shrinking.depth import FEWEST_LAYERS, shrink_depth
from tpucheck_runner.loading.shrinking.vocabulary import shrink_vocabulary
from tpucheck_runner.loading.shrinking.width import match_towers_to_text, shrink_width

MOST_VALUES = 120_000_000


def require_small(outline: torch.nn.Module) -> None:
    values = sum(tensor.numel() for tensor in [*outline.parameters(), *outline.buffers()])
    if values > MOST_VALUES:
        raise ProblemError("too-large", f"even when shrunk, the model holds {values:,} values")


def shrink(
    settings: dict[str, Any], narrow: bool, small_pictures: bool, depth: int = FEWEST_LAYERS
) -> dict[str, Any]:
    small = copy.deepcopy(settings)
    shrink_depth(small, depth)
    shrink_vocabulary(small)
    if narrow:
        shrink_width(small)
    match_towers_to_text(small)
    if small_pictures:
        shrink_pictures(small)
    cap_counts(small)
    return small
