"""A small diffusers model with seeded weights, from its defaults or a checkpoint's config."""

import inspect
import math
from typing import Any

import torch

from tpucheck_runner.core.subject import InputRequest, Subject
from tpucheck_runner.loading.diffusers_models import diffusers_class, diffusers_subject
from tpucheck_runner.loading.seeding import level_convolutions, seed_weights
from tpucheck_runner.loading.shrinking import require_small
from tpucheck_runner.loading.shrinking.settings import Settings, cap, lists, numbers
from tpucheck_runner.loading.shrinking.width import HEADS

DEPTHS = r"num_(\w+_)?layers|n_(\w+_)?layers|depth(_\w+)?|num_\w+_blocks"
STAGE_DEPTHS = r"(\w+_)?layers_per_block|num_res_blocks"
STAGE_WIDTHS = r"(\w+_)?block_out_channels"
FIRST_STAGE_WIDTHS = r"(decoder_)?base_dim"
INNER_WIDTHS = r"ffn_dim|intermediate_size|\w+_hidden_dim"
NORM_GROUPS = 32


def load_shrunken(name: str, stored: Settings, seed: int) -> Subject:
    model_class = diffusers_class(name)
    parameters = inspect.signature(model_class.__init__).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    settings = _shrink(defaults | stored)
    with torch.device("meta"):
        require_small(model_class.from_config(settings))
    module: Any = model_class.from_config(settings)
    seed_weights(module, seed)
    subject = diffusers_subject(module, synthetic=True)
    level_convolutions(module, subject.make_batch(InputRequest()))
    return subject


def _shrink(settings: Settings) -> Settings:
    """Fewer blocks, fewer heads of their true size, and every stage of a UNet or an autoencoder."""
    cap(settings, DEPTHS, 2)
    cap(settings, STAGE_DEPTHS, 1)
    cap(settings, FIRST_STAGE_WIDTHS, NORM_GROUPS)
    heads = numbers(settings, "num_attention_heads|attention_head_dim")
    if len(heads) == 2 and not lists(settings, STAGE_WIDTHS):
        cap(settings, "num_attention_heads", HEADS)
        width = settings["num_attention_heads"] * settings["attention_head_dim"]
        tied = [name for name, size in settings.items() if size == math.prod(heads.values())]
        settings |= dict.fromkeys(tied, width)
        cap(settings, INNER_WIDTHS, 4 * width)
    for name, widths in lists(settings, STAGE_WIDTHS).items():
        # Each stage still divides into the groups of its norms, and into its heads.
        unit = math.lcm(NORM_GROUPS, *numbers(settings, "attention_head_dim").values())
        common = math.gcd(*widths)
        if common > unit:
            settings[name] = tuple(width // common * unit for width in widths)
    return settings
