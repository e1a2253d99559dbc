"""Fewer layers: the first of each kind, with every per-layer list cut to match."""

import re
from typing import Any

from tpucheck_runner.loading.shrinking.settings import (
    Settings,
    cap,
    is_staged,
    lists,
    nested,
    numbers,
)

FEWEST_LAYERS = 2
MAIN_DEPTH = r"num_hidden_layers|n_layers?|num_layers|depth|layers|num_blocks"
OTHER_DEPTHS = (
    r"(\w+_)?(encoder|decoder)_(num_)?(hidden_)?layers|num_(encoder|decoder)_layers|[lxr]_layers"
    r"|\w+_num_(hidden_|wavenet_)?layers|resampler_depth"
    r"|num_(spatial|global|timestamp_prediction|mel_attn)_(layers|blocks)|num_layers_per_stack"
    r"|num_self_attends_per_block|aligner_num_add_layers"
)
STAGE_DEPTHS = (
    r"depths?|num_block_repeats|block_sizes|stage_numb_of_layers|stage_num_blocks|n_attn_blocks"
)
# Lists of the layers that are of some special kind.
MEMBERS = (
    r"\w*(attn|attention|block|layer)_(indexes|indices|idxs|ids)|mlp_only_layers|moe_layers"
    r"|cross_attention_layers|rope_scaling_layers|index_layers|look_(ahead|backward)_layers"
)
# Lists of the layers whose output is used, by this config or the one around it.
TAPS = (
    r"(backbone_)?out_indices|deepstack_visual_indexes|extract_layers|vision_feature_layer"
    r"|intermediate_(layers_indices|hook_ids|hidden_state_indices)|spatial_target_layers"
    r"|target_layer_ids"
)
# For each layer, the layer whose keys and values it reads.
SOURCES = r"kv_source_layers"
# Settings that say every how many layers, or from which layer on, the kind changes.
PERIODS = (
    r"_?sliding_window_pattern|full_attention_interval|global_attn_every_n_layers"
    r"|(attn|expert)_layer_period|layer_group_size|no_rope_layer_interval|cross_layer_interval"
)
THRESHOLDS = (
    r"first_k_dense_replace|num_dense_layers|n_dense_first_layers|(attn|expert)_layer_offset"
    r"|moe_layer_(start|end)_index|max_window_layers|insert_layer_id|dense_mlp_idx|word_\w+_layer"
)
# The layer after the last of a range, which must not lie past the stack.
RANGE_ENDS = r"\w*layer_index_end"


def shrink_depth(section: Settings, fewest: int = FEWEST_LAYERS) -> None:
    staged = is_staged(section)
    taps = {} if staged else lists(section, TAPS)
    fewest = max([fewest, *map(len, taps.values())])
    depths = numbers(section, MAIN_DEPTH)
    # Some hybrids give their depth only as the length of this list.
    implied = {name: len(kinds) for name, kinds in lists(section, "layers_block_type").items()}
    if implied and not depths:
        _keep_each_kind(section, max(implied.values()), fewest)
    if depths and not staged:
        kept = _keep_each_kind(section, max(depths.values()), fewest)
        section |= {name: min(depth, kept) for name, depth in depths.items()}
        cap(section, RANGE_ENDS, kept)
    _move_taps(section, taps, fewest)
    for name, depth in numbers(section, OTHER_DEPTHS).items():
        section[name] = min(
            depth, max(fewest, section.get("num_layers") or 0) if depths else fewest
        )
    # It is derived again, and with it a total that counts each repeat of the stack.
    section.pop("num_layers_per_stack", None)
    for name in lists(section, STAGE_DEPTHS):
        cap(section, name, FEWEST_LAYERS)
    if section.get("depth_coefficient"):
        section["depth_coefficient"] = 1.0
    cap(section, PERIODS, FEWEST_LAYERS)
    cap(section, THRESHOLDS, 1)
    for inner in nested(section):
        shrink_depth(inner, fewest)


def _by_layer(section: Settings, depth: int) -> tuple[Settings, Settings, dict[int, Any]]:
    """The lists with an item for each layer, those of special layers, and each layer's own."""
    members = {n: v for n, v in lists(section, MEMBERS).items() if all(type(i) is int for i in v)}
    per_layer = {
        name: values
        for name, values in lists(section).items()
        if len(values) == depth and name not in members and not re.fullmatch(TAPS, name)
        if depth > 4 or "layer" in name
    }
    exceptions = {int(i): value for i, value in (section.get("per_layer_config") or {}).items()}
    return per_layer, members, exceptions


def layer_kinds(section: Settings, depth: int) -> list[str]:
    """As far as the config tells them apart."""
    per_layer, members, exceptions = _by_layer(section, depth)

    def kind(layer: int) -> str:
        labels = [v[layer] for v in per_layer.values() if len(set(map(str, v))) <= 4]
        return str([labels, [layer in v for v in members.values()], exceptions.get(layer)])

    return [kind(layer) for layer in range(depth)]


def _keep_each_kind(section: Settings, depth: int, fewest: int) -> int:
    if depth <= fewest:
        return depth
    kinds = layer_kinds(section, depth)
    chosen = {kinds.index(each) for each in kinds}
    spare = [layer for layer in range(depth) if layer not in chosen]
    kept = sorted([*chosen, *spare[: max(0, fewest - len(chosen))]])
    keep_layers(section, depth, kept)
    return len(kept)


def keep_layers(section: Settings, depth: int, kept: list[int]) -> None:
    per_layer, members, exceptions = _by_layer(section, depth)
    for name, values in per_layer.items():
        section[name] = [values[layer] for layer in kept]
    for name in lists(section, SOURCES).keys() & per_layer.keys():
        # A layer whose source is gone becomes its own.
        sources = enumerate(section[name])
        section[name] = [kept.index(old) if old in kept else own for own, old in sources]
    for name, values in members.items():
        section[name] = [new for new, old in enumerate(kept) if old in values]
    if exceptions:
        renumbered = {new: exceptions[old] for new, old in enumerate(kept) if old in exceptions}
        section["per_layer_config"] = renumbered


def _move_taps(section: Settings, taps: dict[str, list[int]], depth: int) -> None:
    for name, layers in taps.items():
        # A backbone counts its stem as stage 0.
        first = depth - len(layers) + (name == "out_indices")
        section[name] = [first + sorted(layers).index(layer) for layer in layers]
    if "out_indices" in taps:
        # Both are derived again from `out_indices`.
        section.pop("out_features", None)
        section.pop("stage_names", None)
    for name in ("vision_feature_layer", "feature_layer"):
        if type(section.get(name)) is int:
            section[name] = max(-FEWEST_LAYERS, min(section[name], FEWEST_LAYERS - 1))
