"""Inputs for diffusers components: a picture for an autoencoder, noisy latents for a denoiser."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tpucheck_runner.core.subject import Batch, InputRequest, ProblemError
from tpucheck_runner.inputs.dry_call import try_call
from tpucheck_runner.inputs.problems import describe, tried
from tpucheck_runner.inputs.signals import pictures
from tpucheck_runner.inputs.traits import DEFAULT_LENGTH, DEFAULT_ROWS, Arguments

LATENT_SIDE = 32
PICTURE_SIDE = 128
VIDEO_FRAMES = 5
# SDXL conditions on six numbers: the original size, the crop and the target size.
TIME_IDS = (1024.0, 1024.0, 0.0, 0.0, 1024.0, 1024.0)
# Given only to a model that requires it.
TEXT_MASK = "encoder_attention_mask"
TEXT_WIDTHS = (
    "encoder_hid_dim",
    "caption_channels",
    "joint_attention_dim",
    "text_dim",
    "text_embed_dim",
    "cross_attention_dim",
)


def diffusion_batches(module: Any, synthetic: bool) -> Callable[[InputRequest], Batch]:
    parameters = inspect.signature(module.forward).parameters
    names = [n for n, each in parameters.items() if n != TEXT_MASK or each.default is each.empty]
    config = dict(module.config)
    side = (LATENT_SIDE if "timestep" in names else PICTURE_SIDE) // (2 if synthetic else 1)
    if isinstance(config.get("sample_size"), int):
        side = min(side, config["sample_size"])
    errors: list[Exception] = []
    for layout in ("picture", "packed", "video", "frames first", "series"):
        make_batch = partial(_batch, config, names, layout, side)
        with tried(errors):
            try_call(module, make_batch(InputRequest(batch=1)))
            return make_batch
    raise ProblemError("inputs", f"no derived inputs fit the model: {describe(errors[0])}")


def _batch(
    config: dict[str, Any], names: list[str], layout: str, side: int, request: InputRequest
) -> Batch:
    generator = torch.Generator().manual_seed(request.seed)
    rows, length = request.batch or DEFAULT_ROWS, request.length or DEFAULT_LENGTH
    still = 2 * pictures(generator, rows, config.get("in_channels") or 3, side, side) - 1
    if "timestep" in names:
        still += torch.randn(still.shape, generator=generator)
    sample = _laid_out(still, layout)
    offered = {names[0]: sample, **_conditions(config, generator, rows, length)}
    if layout == "packed":
        steps = torch.arange(float(math.isqrt(sample.shape[1])))
        axes = max(3, len(config.get("axes_dims_rope", ())))
        grid = torch.cartesian_prod(torch.zeros(1), steps, steps, *[torch.zeros(1)] * (axes - 3))
        offered |= {"img_ids": grid, "txt_ids": torch.zeros(length, axes)}
        # Flow models count time from 0 to 1.
        offered["timestep"] = offered["timestep"] / 1000
    return Batch(kwargs={name: value for name, value in offered.items() if name in names})


def _laid_out(sample: torch.Tensor, layout: str) -> torch.Tensor:
    video = torch.stack([sample.roll(frame, -1) for frame in range(VIDEO_FRAMES)], 2)
    layouts = {
        "picture": sample,
        "packed": sample[..., ::2, ::2].flatten(2).mT,
        "video": video,
        "frames first": video.transpose(1, 2),
        "series": sample.flatten(2),
    }
    return layouts[layout].contiguous()


def _conditions(
    config: dict[str, Any], generator: torch.Generator, rows: int, length: int
) -> Arguments:
    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(rows, *shape, generator=generator)

    offered: Arguments = {"timestep": torch.randint(20, 980, (rows,), generator=generator)}
    if width := next(filter(None, map(config.get, TEXT_WIDTHS)), None):
        offered["encoder_hidden_states"] = normal(length, width if type(width) is int else width[0])
        offered[TEXT_MASK] = torch.ones(rows, length, dtype=torch.long)
    if width := config.get("pooled_projection_dim"):
        offered["pooled_projections"] = normal(width)
    if classes := config.get("num_class_embeds") or config.get("num_embeds_ada_norm"):
        offered["class_labels"] = torch.randint(classes, (rows,), generator=generator)
    if config.get("guidance_embeds"):
        offered["guidance"] = torch.full((rows,), 3.5)
    if config.get("addition_embed_type") == "text_time":
        timing = len(TIME_IDS) * config["addition_time_embed_dim"]
        offered["added_cond_kwargs"] = {
            "text_embeds": normal(config["projection_class_embeddings_input_dim"] - timing),
            "time_ids": torch.tensor([TIME_IDS] * rows),
        }
    elif "caption_channels" in config:
        offered["added_cond_kwargs"] = {
            "resolution": torch.tensor([TIME_IDS[:2]] * rows),
            "aspect_ratio": torch.ones(rows, 1),
        }
    return offered
