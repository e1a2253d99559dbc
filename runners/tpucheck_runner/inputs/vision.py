"""The layouts in which models take pictures and video, most likely first."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from tpucheck_runner.inputs.signals import pictures
from tpucheck_runner.inputs.traits import Arguments, Source, Traits, setting

FREE_SIDE = 224
SYNTHETIC_FREE_SIDE = 128
PATCH_GRID = (2, 3)
VIDEO_FRAMES = 4


def picture_sources(traits: Traits) -> Iterator[Source]:
    names = traits.parameters
    config = traits.part("vision", "visual", "image", "backbone", "encoder")
    if names & {"image_grid_thw", "grid_thw"}:
        yield partial(_packed_patches, traits, config, True)
        yield partial(_packed_patches, traits, config, False)
        yield partial(_merged_patches, traits, config)
    if "pixel_values" in names:
        plain = partial(_plain, traits, config)
        video = partial(_video, traits, config, "pixel_values")
        processed = [partial(_processed, traits)] if traits.image_processor else []
        yield from [video] if _frames(traits, config) else []
        # A checkpoint's processor knows its tiling, but would blow a detector's input up to 800.
        if "input_ids" in names and not traits.synthetic:
            yield from [*processed, plain]
        else:
            yield plain
        yield from [partial(_sized, plain)] if "image_sizes" in names else []
        yield partial(_stacked, plain, 1)
        yield partial(_stacked, plain, 2)
        yield from processed
    elif "pixel_values_videos" in names:
        yield partial(_video, traits, config, "pixel_values_videos")
    elif "flattened_patches" in names and traits.image_processor:
        yield partial(_processed, traits)


def _size(traits: Traits, config: Any) -> tuple[int, int]:
    processor = None if traits.synthetic else traits.image_processor
    for name in ("crop_size", "size") if getattr(processor, "do_center_crop", 0) else ("size",):
        size = getattr(processor, name, None)
        if size and size.get("height") and size.get("width"):
            return size["height"], size["width"]
    free = SYNTHETIC_FREE_SIDE if traits.synthetic else FREE_SIDE
    whole = setting(traits.config, "image_size", "max_img_size")
    side = setting(config, "image_size", "img_size") or whole or free
    return (side, side) if isinstance(side, int) else (side[-2], side[-1])


def _frames(traits: Traits, config: Any) -> int | None:
    frames: int | None = setting(config, "num_frames") or setting(traits.config, "num_frames")
    return frames


def _normalised(
    traits: Traits, config: Any, generator: torch.Generator, count: int
) -> torch.Tensor:
    channels = setting(config, "num_channels", default=3)
    images = pictures(generator, count, channels, *_size(traits, config))
    mean = torch.tensor(getattr(traits.image_processor, "image_mean", None) or 0.5).view(-1, 1, 1)
    std = torch.tensor(getattr(traits.image_processor, "image_std", None) or 0.25).view(-1, 1, 1)
    if traits.synthetic or len(mean) not in (1, channels):
        return (images - 0.5) / 0.25
    return (images - mean) / std


def _plain(traits: Traits, config: Any, generator: torch.Generator, rows: int) -> Arguments:
    images = _normalised(traits, config, generator, rows)
    arguments = {"pixel_values": images}
    if setting(config, "mask_ratio") and "noise" in traits.parameters:
        # Masked autoencoders otherwise draw which patches to hide on every call.
        patches = math.prod(side // config.patch_size for side in images.shape[2:])
        arguments["noise"] = torch.rand(rows, patches, generator=generator)
    return traits.accepted(arguments)


def _sized(plain: Source, generator: torch.Generator, rows: int) -> Arguments:
    arguments = plain(generator, rows)
    return arguments | {"image_sizes": torch.tensor([arguments["pixel_values"].shape[2:]] * rows)}


def _stacked(plain: Source, copies: int, generator: torch.Generator, rows: int) -> Arguments:
    """Several pictures to a row: tiles, or a pair to be matched."""
    draws = [plain(generator, rows) for _ in range(copies)]
    return draws[0] | {"pixel_values": torch.stack([draw["pixel_values"] for draw in draws], 1)}


def _video(
    traits: Traits, config: Any, name: str, generator: torch.Generator, rows: int
) -> Arguments:
    frames = _frames(traits, config) or setting(config, "frames_per_clip", default=VIDEO_FRAMES)
    still = _normalised(traits, config, generator, rows)
    return {name: torch.stack([still.roll(3 * frame, -1) for frame in range(frames)], 1)}


def _packed_patches(
    traits: Traits, config: Any, as_vectors: bool, generator: torch.Generator, rows: int
) -> Arguments:
    """All rows' patches in one flat list, with a (time, height, width) grid for each picture."""
    patch = setting(config, "patch_size")
    merge = setting(config, "spatial_merge_size", "merge_size", default=2)
    frames = setting(config, "temporal_patch_size", "patch_temporal", default=1)
    height, width = (merge * cells for cells in PATCH_GRID)
    images = (pictures(generator, rows, 3, height * patch, width * patch) - 0.5) / 0.25
    patches = images.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 2, 3, 1, 4, 5)
    flat = patches.unsqueeze(4).expand(-1, -1, -1, -1, frames, -1, -1).flatten(3).flatten(0, 2)
    flat = flat if as_vectors else patches.flatten(0, 2)
    grid = torch.tensor([[1, height, width]] * rows)
    name = "pixel_values" if "pixel_values" in traits.parameters else "hidden_states"
    return traits.accepted({name: flat.contiguous(), "image_grid_thw": grid, "grid_thw": grid})


def _merged_patches(
    traits: Traits, config: Any, generator: torch.Generator, rows: int
) -> Arguments:
    """One square of pixels for each token, channels last, with a grid that counts tokens."""
    side = setting(config, "patch_size") * setting(config, "spatial_merge_size", default=2)
    images = 2 * pictures(generator, rows, 3, *(side * cells for cells in PATCH_GRID)) - 1
    squares = images.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 4, 5, 1)
    grid = torch.tensor([[1, *PATCH_GRID]] * rows)
    return {"pixel_values": squares.flatten(0, 2).contiguous(), "image_grid_thw": grid}


def _processed(traits: Traits, generator: torch.Generator, rows: int) -> Arguments:
    side = SYNTHETIC_FREE_SIDE if traits.synthetic else FREE_SIDE
    images = (255 * pictures(generator, rows, 3, side, side)).to(torch.uint8)
    try:
        made = traits.image_processor([[image] for image in images], return_tensors="pt")
    except (TypeError, ValueError, AttributeError):
        # Some processors take one flat list of pictures, the others a list for each row.
        made = traits.image_processor(list(images), return_tensors="pt")
    arguments = traits.accepted(dict(made))
    for name in traits.parameters - arguments.keys():
        # A vision tower shortens the names that the whole model uses.
        if (longer := f"image_{name.removeprefix('pixel_')}") in made:
            arguments[name] = made[longer]
    return arguments
