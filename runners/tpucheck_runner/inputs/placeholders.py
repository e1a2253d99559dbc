"""Language models that see or hear: each feature vector replaces one placeholder token."""

import inspect
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tpucheck_runner.inputs.text import Row
from tpucheck_runner.inputs.traits import Arguments, Source, Traits, setting

TOKEN_SETTINGS = {
    "image": ("image_token_id", "image_token_index", "image_patch_id", "video_token_id"),
    "audio": ("audio_token_id", "audio_token_index"),
}
OPENERS = {"image": ("vision_start_token_id", "image_start_token_id"), "audio": ()}
CLOSERS = {"image": ("vision_end_token_id", "image_end_token_id"), "audio": ()}
# Some models are told a picture's place by a mask, and their processors fill it with `<unk>`.
POSITION_MASK, UNKNOWN_TOKEN = "image_embeds_position_mask", 3


@dataclass(frozen=True)
class Medium:
    kind: str
    source: Source
    # The tokens that stand for one row's picture or sound.
    tokens: tuple[int, ...] = ()


def placeholder_id(traits: Traits, kind: str) -> int | None:
    if "input_ids" not in traits.parameters or kind not in TOKEN_SETTINGS:
        return None
    token: int | None = setting(traits.config, *TOKEN_SETTINGS[kind])
    if token is None and kind == "image" and POSITION_MASK in traits.parameters:
        return UNKNOWN_TOKEN
    return token


def with_placeholders(traits: Traits, medium: Medium) -> Medium:
    token = placeholder_id(traits, medium.kind)
    if token is None:
        return medium
    count = _count_features(traits, medium)
    opener, closer = (setting(traits.config, *names[medium.kind]) for names in (OPENERS, CLOSERS))
    tokens = [opener, *[token] * count, closer]
    return Medium(medium.kind, medium.source, tuple(t for t in tokens if t is not None))


def insert(row: Row, media: tuple[Medium, ...]) -> Row:
    tokens = [token for medium in media for token in medium.tokens]
    return Row([row.ids[0], *tokens, *row.ids[1:]]) if tokens else row


def token_kinds(traits: Traits, ids: torch.Tensor) -> Arguments:
    token = placeholder_id(traits, "image")
    if token is None or not (ids == token).any():
        return {}
    name = "mm_token_type_ids" if "mm_token_type_ids" in traits.parameters else "token_type_ids"
    return traits.accepted(dict.fromkeys((name, POSITION_MASK), (ids == token).long()))


def _count_features(traits: Traits, medium: Medium) -> int:
    """Asks the model's own encoder, since every family pools and tiles in its own way."""
    arguments = medium.source(torch.Generator().manual_seed(0), 1)
    if count := setting(traits.config, "num_query_tokens", "latent_query_num"):
        frames = arguments.get("pixel_values", torch.empty(0)).shape[1:-3]
        return int(count) * math.prod(frames)
    method = f"get_{medium.kind}_features"
    # The innermost, as outer models only pass their arguments on.
    encoders = [getattr(part, method) for part in traits.module.modules() if hasattr(part, method)]
    if not encoders:
        # The model attends to the features from the side, and one token marks the place.
        return 1
    encode = encoders[-1]
    names = inspect.signature(encode).parameters
    encoded = encode(**{name: value for name, value in arguments.items() if name in names})
    features: Any = getattr(encoded, "pooler_output", encoded)
    if features is None:
        features = encoded.last_hidden_state
    return sum(leaf.numel() // leaf.shape[-1] for leaf in tree_leaves(features))
