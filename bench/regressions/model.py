"""A small network. With DEVICE_REPEATS=2 it does its work twice, on the device only."""

import os

import torch
from torch import nn

DEVICE_REPEATS = int(os.environ.get("DEVICE_REPEATS", "1"))


class Repeating(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(512, 512) for _ in range(4)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        repeats = DEVICE_REPEATS if x.device.type == "tpu" else 1
        # Every repeat enters the answer, so none can be skipped or left running.
        return torch.stack([self.layers(x) for _ in range(repeats)]).mean(0)


def build() -> tuple[nn.Module, tuple[torch.Tensor]]:
    torch.manual_seed(0)
    return Repeating(), (torch.randn(512, 512),)
