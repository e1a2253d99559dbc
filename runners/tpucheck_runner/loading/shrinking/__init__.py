"""Making a config small while keeping its sizes in agreement and one layer of each kind.

The rules go by the names of settings, which transformers' architectures largely share.
"""

import copy
from typing import Any

from tpucheck_runner.loading.shrinking.counts import cap_counts, shrink_pictures
from tpucheck_runner.loading.shrinking.depth import shrink_depth
from tpucheck_runner.loading.shrinking.vocabulary import shrink_vocabulary
from tpucheck_runner.loading.shrinking.width import match_towers_to_text, shrink_width


def shrink(settings: dict[str, Any], narrow: bool, small_pictures: bool) -> dict[str, Any]:
    small = copy.deepcopy(settings)
    shrink_depth(small)
    shrink_vocabulary(small)
    if narrow:
        shrink_width(small)
    match_towers_to_text(small)
    if small_pictures:
        shrink_pictures(small)
    cap_counts(small)
    return small
