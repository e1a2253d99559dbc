import torch
from torch.utils._python_dispatch import _disable_current_modes


def uniform(shape: torch.Size, generator: torch.Generator | None) -> torch.Tensor:
    """A yardstick's own random numbers, which no watch may take for the model's."""
    with _disable_current_modes():
        return torch.rand(shape, generator=generator)
