"""Seeded values for every parameter.

Default initialisation leaves zero biases, unit norms and zero routers. The first two hide faults,
and the last makes exact ties, which two correct backends may break differently.
"""

import math
import zlib
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

from tpucheck_runner.core.subject import Batch
from tpucheck_runner.inputs.dry_call import try_call

FEWEST_TO_LEVEL = 8
LINEAR_GAIN = 0.8
CONVOLUTION_GAIN = 1.1
# A gate or layer scale below this switches its branch off.
NEARLY_ZERO = 0.05


def seed_weights(module: nn.Module, seed: int) -> None:
    done: set[int] = set()
    with torch.no_grad():
        for path, owner in module.named_modules():
            for name, tensor in [*owner.named_parameters(recurse=False), *_stored_buffers(owner)]:
                if id(tensor) in done or not tensor.is_floating_point() or not tensor.numel():
                    continue
                done.add(id(tensor))
                # Seeded by name, so that one tensor's shape does not change any other's values.
                generator = torch.Generator().manual_seed(
                    zlib.crc32(f"{seed} {path}.{name}".encode())
                )
                noise = torch.randn(tensor.shape, generator=generator)
                choose = _parameter if isinstance(tensor, nn.Parameter) else _buffer
                tensor.copy_(choose(owner, name, tensor.float(), noise))


def level_convolutions(module: nn.Module, batch: Batch) -> None:
    """Rescales convolutions whose output is far from unit size, in the order in which they run.

    Deep stacks of them have only frozen statistics to keep the signal from fading or exploding.
    The factors are powers of two, so that rounding differences between machines do not show.
    """
    layers = [m for m in module.modules() if isinstance(m, nn.modules.conv._ConvNd)]
    if len(layers) < FEWEST_TO_LEVEL:
        return
    waiting = set(layers)

    def level(layer: Any, _: object, output: torch.Tensor) -> torch.Tensor:
        size = float(output.double().square().mean().sqrt())
        if layer not in waiting or not 0 < size < math.inf:
            return output
        waiting.remove(layer)
        factor = 2.0 ** -round(math.log2(size))
        for name, parameter in layer.named_parameters():
            # The direction of a weight-normalised layer has no size.
            if not name.endswith(("original1", "weight_v")):
                parameter.mul_(factor)
        return output * factor

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(level))
        try_call(module, batch)


def _stored_buffers(owner: nn.Module) -> list[tuple[str, torch.Tensor]]:
    computed = owner._non_persistent_buffers_set
    return [(n, buffer) for n, buffer in owner.named_buffers(recurse=False) if n not in computed]


def _buffer(owner: nn.Module, name: str, value: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
    """Running statistics and codebooks are learnt too. Tables and filters stay as they are."""
    if name == "running_var" or (name == "weight" and value.ndim == 1):
        return (0.15 * noise).exp()
    if value.isnan().any() or not value.any():
        return noise * (0.5 if value.ndim > 1 else 0.05)
    return value


def _parameter(
    owner: nn.Module, name: str, value: torch.Tensor, noise: torch.Tensor
) -> torch.Tensor:
    value = value.nan_to_num(0.0, 0.0, 0.0)
    is_norm = "norm" in type(owner).__name__.lower()
    if name in ("original0", "weight_g"):
        # The length of each weight-normalised row.
        return (0.1 * noise).exp()
    if is_norm or (name.endswith("bias") and value.ndim == 1):
        # Some norms store their scale less one, so the start that the model chose is kept.
        return value + (0.05 if name.endswith("bias") else 0.15) * noise
    is_centred = bool(value.mean().abs() <= 0.5 * value.std(correction=0))
    is_layer = isinstance(owner, nn.Linear | nn.Embedding | nn.modules.conv._ConvNd)
    if (is_layer and name == "weight") or (value.squeeze().ndim > 1 and is_centred):
        return noise * _scale(owner, value.shape)
    if value.abs().max() < NEARLY_ZERO:
        return 0.3 + 0.1 * noise if value.any() or value.numel() == 1 else 0.3 * noise
    return value * (0.1 * noise).exp()


def _scale(owner: nn.Module, shape: torch.Size) -> float:
    """A standard deviation at which a layer roughly keeps the size of its input."""
    if isinstance(owner, nn.modules.conv._ConvNd) and owner.transposed:
        taps = math.prod(shape[2:]) / math.prod(owner.stride)
        return CONVOLUTION_GAIN / math.sqrt(max(1, taps) * shape[0] / owner.groups)
    if isinstance(owner, nn.modules.conv._ConvNd | nn.ParameterList | nn.ModuleList):
        return CONVOLUTION_GAIN / math.sqrt(math.prod(shape[1:]))
    if isinstance(owner, nn.Embedding):
        return 1 / math.sqrt(shape[-1])
    if isinstance(owner, nn.Linear):
        return LINEAR_GAIN / math.sqrt(shape[-1])
    # Bare matrices are stored either way round; the larger side errs towards small outputs.
    return LINEAR_GAIN / math.sqrt(max(shape[-2:]))
