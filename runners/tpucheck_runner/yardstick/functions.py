"""Gives exp, tanh and the like the error that the canary measured on the device."""

import math
from collections.abc import Mapping
from typing import Any

import torch

# The function whose error each operator inherits.
_FUNCTION_OF = {
    **dict.fromkeys(["exp", "_softmax", "_safe_softmax", "softplus"], "exp"),
    **dict.fromkeys(["log", "log1p", "_log_softmax"], "log"),
    **dict.fromkeys(["sigmoid", "silu"], "sigmoid"),
    **dict.fromkeys(["erf", "gelu"], "erf"),
    **dict.fromkeys(["sin", "cos"], "sin"),
    **dict.fromkeys(["rsqrt", "sqrt"], "rsqrt"),
    "tanh": "tanh",
}


class InexactFunctions:
    def __init__(self, errors: Mapping[str, float], seed: int) -> None:
        self._errors = errors
        self._generator = torch.Generator().manual_seed(seed)

    def disturb(self, op: Any, result: Any) -> Any:
        name = op.overloadpacket.__name__.rstrip("_")
        error = self._errors.get(_FUNCTION_OF.get(name, ""), 0.0)
        if error and isinstance(result, torch.Tensor) and result.is_floating_point():
            # Uniform, with `error` as its RMS.
            noise = (torch.rand(result.shape, generator=self._generator) - 0.5) * math.sqrt(12)
            result.mul_(1 + noise * error)
        return result
