"""Measures what the device really does, before any model is judged by it."""

from collections.abc import Callable
from typing import Any

import torch

from tpucheck_runner.core import torchtpu
from tpucheck_runner.core.vocabulary import PRECISIONS
from tpucheck_runner.device.cell import device_settings
from tpucheck_runner.reference.products import MatrixUnit

# Large enough that a TPU uses its matrix unit, not its vector unit.
SIDE = 128
# Between float32's error and bfloat16's.
ROUNDED_ERROR = 1e-5
# A function counts by its worst stretch. A gradient magnifies tanh's error where it saturates.
STRETCHES = 16
_FUNCTIONS: dict[str, tuple[Callable[[torch.Tensor], torch.Tensor], float, float]] = {
    "exp": (torch.exp, -10, 10),
    "log": (torch.log, 2, 1000),
    "sigmoid": (torch.sigmoid, -8, 8),
    "tanh": (torch.tanh, -12, 12),
    "erf": (torch.erf, -3, 3),
    "sin": (torch.sin, 0.1, 3),
    "rsqrt": (torch.rsqrt, 0.01, 100),
}


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual.detach().cpu().double() - expected).norm() / expected.norm())


def run_canary(backend: str) -> dict[str, Any]:
    left, right = torch.randn(2, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    exact = left.double() @ right.double()
    products = []
    for precision in PRECISIONS:
        with device_settings("strict", precision):
            result = (left.to(torchtpu.DEVICE) @ right.to(torchtpu.DEVICE)).cpu()
        expected = MatrixUnit(precision, 0).multiply(torch.mm, left, right)
        products.append(
            {
                "precision": precision,
                "error": relative_error(result, exact),
                "expected": relative_error(expected, exact),
            }
        )
    with device_settings("strict", "medium"):
        row = (left[:1].to(torchtpu.DEVICE) @ right.to(torchtpu.DEVICE)).cpu()
    rounds_vectors = relative_error(row, exact[:1]) > ROUNDED_ERROR
    errors = {}
    for name, (function, low, high) in _FUNCTIONS.items():
        points = torch.linspace(low, high, 4096)
        ratio = function(points.to(torchtpu.DEVICE)).cpu().double() / function(points.double())
        errors[name] = float((ratio - 1).square().view(STRETCHES, -1).mean(1).sqrt().max())
    return {
        "canary": {
            "products": products,
            "functionErrors": errors,
            "roundsVectorProducts": rounds_vectors,
        },
        "executions": torchtpu.program_launches(),
        "deviceKind": torchtpu.api().get_device_name() if backend == "tpu" else "OpenXLA CPU PjRT",
    }
