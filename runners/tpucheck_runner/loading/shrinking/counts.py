"""Sizes that nothing else depends on, and so can simply be capped."""

from tpucheck_runner.loading.shrinking.settings import Settings, cap, is_staged, sections

PATCHES_A_SIDE = 6
# Smaller patches are cut from feature maps, not from the picture.
SMALLEST_PATCH = 8
LARGEST_PICTURE = 224
CLASSES = 23

EXPERTS = r"(moe_)?num_(local_|routed_)?experts|n_routed_experts"
CHOSEN_EXPERTS = r"num_experts_per_tok(en)?|moe_k|moe_top_?k|top_k_experts|num_selected_experts"

CAPS = {
    r"\w*intermediate_(size|dim)(_mlp)?|\w*ffn_(dim|hidden_size)|d_ff|dff|dim_ff|d_inner|n_inner"
    r"|\w*mlp_dim|\w*dim_feedforward|\w*feedforward_dim|\w*linear_units|moe_hidden_size"
    r"|share_expert_dim|\w*feed_forward_(hidden_)?size": 192,
    r"(q|kv|o)_lora_rank": 96,
    f"{EXPERTS}|zero_expert_num": 4,
    f"{CHOSEN_EXPERTS}|top_k": 2,
    r"n_group|num_expert_group|n_groups|mamba_n_groups": 2,
    r"topk_group": 1,
    # Shorter than the default text, so that the window hides something.
    r"sliding_window(_size)?|local_attention|attention_window_size": 12,
    r"(mamba_)?chunk_size|mamba_d_state|(ssm_)?state_size|attention_window": 16,
    r"max_position_embeddings|n_positions|max_seq_len|max_(en|de)coder_position_embeddings": 2048,
    r"max_source_positions": 100,
    r"num_queries|two_stage_num_proposals": 20,
    r"num_frames|frames_per_clip": 4,
    r"num_codebooks|n_codebooks|num_quantizers": 4,
    r"codebook_size|num_hash_buckets|ngram_vocab_size_base": 2048,
}


def cap_counts(settings: Settings) -> None:
    for section in sections(settings):
        for pattern, limit in CAPS.items():
            for part in [section, *(section.get("per_layer_config") or {}).values()]:
                cap(part, pattern, limit)
    if len(settings.get("id2label") or ()) == 2:
        # Two logits to a row are too few to judge by.
        settings["id2label"] = {index: f"LABEL_{index}" for index in range(CLASSES)}
        settings["label2id"] = None


def shrink_pictures(settings: Settings) -> None:
    for section in sections(settings):
        patch = section.get("patch_size")
        is_flat = type(patch) is int and patch >= SMALLEST_PATCH and not is_staged(section)
        side = section["patch_size"] * PATCHES_A_SIDE if is_flat else LARGEST_PICTURE
        cap(section, "image_size|(max_)?img_size", side)
        cap(section, "image_embedding_size", PATCHES_A_SIDE)
    tile = (settings.get("vision_config") or {}).get("image_size")
    if settings.get("image_grid_pinpoints") and type(tile) is int:
        settings["image_grid_pinpoints"] = [[tile, 2 * tile]]
    # Pooled from the patches, so a square that divides their grid.
    cap(settings, "mm_tokens_per_image", (PATCHES_A_SIDE // 2) ** 2)
