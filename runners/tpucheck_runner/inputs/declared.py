"""Inputs that cannot be derived, and so are declared in models/overrides.json."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch

FILLS = ("normal", "uniform", "integers", "constant")


@dataclass(frozen=True)
class InputSpec:
    # Each size is a number, "batch", "length" or the dotted path of a config setting.
    shape: tuple[int | str, ...]
    fill: str = "normal"
    # The constant, or the exclusive upper bound of the integers.
    value: Any = None


def declared_tensor(
    spec: InputSpec, config: Any, sizes: Mapping[str, int], generator: torch.Generator
) -> torch.Tensor:
    def resolve(size: int | str) -> Any:
        if not isinstance(size, str):
            return size
        return sizes.get(size) or reduce(getattr, size.split("."), config)

    shape = [resolve(size) for size in spec.shape]
    if spec.fill == "constant":
        return torch.tensor(spec.value).expand(shape).clone()
    if spec.fill == "integers":
        return torch.randint(resolve(spec.value), shape, generator=generator)
    return (torch.rand if spec.fill == "uniform" else torch.randn)(shape, generator=generator)
