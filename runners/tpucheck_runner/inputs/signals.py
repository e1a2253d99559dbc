"""Seeded pictures and sounds with structure at several scales, as real ones have."""

import math

import torch
from torch.nn.functional import interpolate


def pictures(generator: torch.Generator, count: int, channels: int, *size: int) -> torch.Tensor:
    """Values in [0, 1]: smooth regions, hard edges and a little grain."""
    canvas = 0.15 * torch.randn(count, channels, *size, generator=generator)
    for cells, mode in ((3, "bilinear"), (7, "nearest"), (23, "bilinear")):
        coarse = torch.randn(count, channels, cells, cells, generator=generator)
        canvas += 0.7 * interpolate(coarse, size=size, mode=mode)
    return canvas.sigmoid()


def sounds(generator: torch.Generator, count: int, samples: int, rate: int) -> torch.Tensor:
    """A gliding pitch with harmonics, in syllable-length bursts over faint noise."""
    time = torch.arange(samples) / rate
    pitch, phase = torch.rand(2, count, 1, generator=generator)
    glide = (100 + 120 * pitch) * (1 + 0.2 * torch.sin(5 * time + 6 * phase))
    angle = 2 * math.pi * glide.cumsum(-1) / rate
    strengths = torch.rand(12, count, 1, generator=generator)
    voice = torch.stack([s * torch.sin(k * angle) / k for k, s in enumerate(strengths, 1)]).sum(0)
    bursts = 0.55 + 0.45 * torch.sin(2 * math.pi * (4 * time + phase))
    return 0.2 * voice * bursts + 0.01 * torch.randn(count, samples, generator=generator)
