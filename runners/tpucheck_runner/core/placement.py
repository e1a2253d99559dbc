"""Puts a model on a device or in a dtype as its owner would, and takes every trace away after."""

import random
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tpucheck_runner.core import objects
from tpucheck_runner.core.autocast import autocast_as_accelerators
from tpucheck_runner.core.repro import moved
from tpucheck_runner.core.subject import Subject

WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
WIDEST = {**WIDER, torch.float16: torch.float64, torch.bfloat16: torch.float64}
_WIDEST_NARROW = {torch.float16: torch.float32, torch.bfloat16: torch.float32}


@dataclass(frozen=True)
class Placement:
    device: str = "cpu"
    # For a reference: the bits of the floats that everything is widened to.
    bits: int | None = None

    def widened(self, tensor: torch.Tensor) -> torch.Tensor:
        table = {64: WIDEST, 32: _WIDEST_NARROW, None: {}}[self.bits]
        return tensor.to(table.get(tensor.dtype, tensor.dtype))

    def copy_of(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.widened(tensor).to(self.device, copy=True)


HOST = Placement()


def _roots(subject: Subject) -> dict[str, Any]:
    return {
        "": subject.module,
        **{f"/{i}": sys.modules[n] for i, n in enumerate(subject.own_modules)},
    }


def state_of(subject: Subject) -> dict[str, torch.Tensor]:
    """Every tensor that the model can reach, under a name such as `buffer:norm.running_mean`."""
    module = subject.module
    state: dict[str, torch.Tensor] = {
        f"parameter:{name}": tensor for name, tensor in module.named_parameters()
    }
    state |= {f"buffer:{name}": tensor for name, tensor in module.named_buffers()}
    registered = {id(tensor) for tensor in state.values()}
    for path, tensor in objects.tensors_within(_roots(subject), subject.own_modules).items():
        root, _, name = path.partition(".")
        if id(tensor) not in registered:
            state[f"{'global' if root else 'attribute'}:{name}"] = tensor
    return state


def fingerprint(subject: Subject, inputs: Iterable[torch.Tensor]) -> str:
    """Shows whether two processes hold the same weights and inputs."""
    checksum = 0
    for tensor in [*state_of(subject).values(), *inputs]:
        is_plain = tensor.layout == torch.strided and not tensor.is_nested
        if is_plain and not tensor.is_meta and tensor.numel():
            flat = tensor.detach().cpu().resolve_conj().resolve_neg().flatten().clone()
            checksum = zlib.crc32(flat.view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


@contextmanager
def installed(
    subject: Subject, placement: Placement, bfloat16: bool, seed: int
) -> Iterator[dict[str, torch.Tensor]]:
    """Gives the model a copy of its state to run on. Yields the values that it starts from."""
    autocast_as_accelerators()
    module, own = subject.module, subject.own_modules
    held = [value for _, value in objects.walk(_roots(subject), own)]
    undo = [step for value in held for step in objects.remember(value, own)]
    originals = [(t, t.data, t.grad if t.is_leaf else None) for t in held if _is_replaceable(t)]
    try:
        if bfloat16:
            module.bfloat16()
        state = state_of(subject)
        start = {name: tensor.detach() for name, tensor in state.items()}
        for name, tensor in state.items():
            is_moved = placement.device != "cpu" and name.startswith(("parameter:", "buffer:"))
            if _is_replaceable(tensor) and not is_moved:
                tensor.data = placement.widened(tensor.data).clone()
            if tensor.is_leaf:
                tensor.grad = None
        if placement.device != "cpu":
            moved(module, placement.device)
        _seed(seed, placement.device)
        yield start
    finally:
        for step in undo:
            step()
        for tensor, data, gradient in originals:
            tensor.data = data
            if tensor.is_leaf:
                tensor.grad = gradient


def _is_replaceable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_inference() and not value.is_nested


def _seed(seed: int, device: str) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    # `torch.manual_seed` would also seed, and so open, the accelerator.
    (torch.default_generator if device in ("cpu", "meta") else torch).manual_seed(seed)
