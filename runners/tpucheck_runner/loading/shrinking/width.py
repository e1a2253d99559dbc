"""Narrower layers: fewer attention heads, each of its true size.

Head sizes tie into rotary sections and low-rank splits, and they decide how a TPU tiles attention,
so they stay. A width changes in the same way wherever it appears, which keeps towers and the
projections between them in agreement.
"""

import math
import re

from tpucheck_runner.loading.shrinking.settings import (
    Settings,
    is_staged,
    lists,
    nested,
    numbers,
    sections,
)

HEADS = 4
NARROW_ENOUGH = 256
MAIN_WIDTHS = ["hidden_size", "d_model", "n_embd", "embed_dim", "dim", "emb_dim", "hidden_dim"]
MAIN_HEADS = (
    r"num_attention_heads|num_heads|n_heads?|attention_heads|(encoder|decoder)_attention_heads"
    r"|(encoder|decoder)_num_attention_heads|num_(encoder|decoder)_attention_heads|resampler_n_heads"
)
SHARED_HEADS = r"\w*(key_value|kv)_(attention_)?heads(_per_layer)?|num_query_groups"
TOWER_OUTPUTS = r"out_hidden_size|text_hidden_size|output_dim"
ANY_HEADS = r"\w*heads?(_per_layer)?"
WIDTHS = r"\w*(size|dim|dims|dimension|width|channels|d_model|n_embd|features)(_global)?"
NOT_WIDTHS = (
    r"\w*(vocab|image|img|patch|window|chunk|kernel|codebook_size|head_dim|head_size|block|batch"
    r"|group|grid|frame|context|pool|spec|crop|state|position|rotary|rope|kv_channels)\w*"
)


def shrink_width(settings: Settings) -> None:
    widths = _new_widths(settings)
    for section in sections(settings):
        # A timm tower takes its size from its name, whatever its config says.
        if is_staged(section) or "architecture" in section:
            continue
        _shrink_heads(section, widths)
        for name, value in numbers(section, WIDTHS).items():
            if not re.fullmatch(NOT_WIDTHS, name):
                section[name] = widths.get(value, value)
        if section.get("upsample_groups") in widths:
            # A depthwise convolution has as many groups as channels.
            section["upsample_groups"] = widths[section["upsample_groups"]]


def match_towers_to_text(settings: Settings) -> None:
    """A tower's output is scattered among the text's embeddings. Default configs often differ."""
    for section in sections(settings):
        if width := (section.get("text_config") or {}).get("hidden_size"):
            for tower in nested(section):
                outputs = "hidden_size" if _has_inner_width(tower) else TOWER_OUTPUTS
                tower |= dict.fromkeys(numbers(tower, outputs), width)


def _has_inner_width(section: Settings) -> bool:
    """In such a tower `embed_dim` is the width, and `hidden_size` that of the output."""
    return len(numbers(section, "embed_dim|hidden_size|depth")) == 3


def _new_widths(settings: Settings) -> dict[int, int]:
    head_sizes: dict[int, int] = {}
    for section in sections(settings):
        heads = next(iter(numbers(section, MAIN_HEADS).values()), 0)
        for width in _attention_widths(section):
            size = width // heads if heads and width % heads == 0 else 64
            # Even, since grouped products in bfloat16 need widths that are multiples of 8.
            head_sizes[width] = math.lcm(head_sizes.get(width, 2), size)
    return {width: HEADS * size for width, size in head_sizes.items() if HEADS * size < width}


def _attention_widths(section: Settings) -> list[int]:
    names = ["embed_dim"] if _has_inner_width(section) else MAIN_WIDTHS
    width = next((section[name] for name in names if numbers(section, name)), 0)
    return [width] if width > NARROW_ENOUGH and not is_staged(section) else []


def _shrink_heads(section: Settings, widths: dict[int, int]) -> None:
    old = next(iter(_attention_widths(section)), 0)
    if old not in widths:
        return
    before = next(iter(numbers(section, MAIN_HEADS).values()), 0)

    def fewer(heads: int) -> int:
        exact, rest = divmod(heads * widths[old], old)
        return min(heads, HEADS) if rest or not exact else exact

    def shared(heads: int) -> int:
        after = fewer(before)
        # Full, grouped and single key-value heads are three different kinds of attention.
        return after if heads >= before else 1 if heads == 1 or after % 2 else max(1, after // 2)

    for part in [section, *(section.get("per_layer_config") or {}).values()]:
        for name in [*numbers(part, ANY_HEADS + "|num_query_groups"), *lists(part, ANY_HEADS)]:
            if name not in ("d_head", "dim_head") and not name.endswith(("_d_head", "_dim_head")):
                change = shared if re.fullmatch(SHARED_HEADS, name) and before else fewer
                value = part[name]
                part[name] = change(value) if type(value) is int else [change(v) for v in value]
