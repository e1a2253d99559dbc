"""Runs one module with its tensors on another device or in another dtype, and leaves it unchanged.

`Module.to` will not do: it unties shared weights, misses plain tensor attributes, and keeps
whatever a forward pass left behind.
"""

import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

Convert = Callable[[torch.Tensor], torch.Tensor]
_PLAIN_CONTAINERS = (dict, OrderedDict, list)


def _containers(module: nn.Module) -> Iterator[Any]:
    """Each module's attributes, and its dicts and lists: parameters, buffers, hooks and so on."""
    for owner in module.modules():
        yield vars(owner)
        yield from (value for value in vars(owner).values() if type(value) in _PLAIN_CONTAINERS)


def _slots(module: nn.Module) -> Iterator[tuple[Any, Any, torch.Tensor]]:
    for container in _containers(module):
        items = container.items() if isinstance(container, dict) else enumerate(container)
        yield from ((container, key, v) for key, v in items if isinstance(v, torch.Tensor))


def fingerprint(module: nn.Module, inputs: Iterable[torch.Tensor]) -> str:
    """Shows whether two processes hold the same weights and inputs."""
    checksum = 0
    for tensor in [*(tensor for _, _, tensor in _slots(module)), *inputs]:
        if tensor.layout == torch.strided and not tensor.is_meta and tensor.numel():
            flat = tensor.detach().cpu().resolve_conj().flatten().contiguous()
            checksum = zlib.crc32(flat.view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


class Placement:
    def __init__(self, module: nn.Module, convert: Convert) -> None:
        self.module = module
        self.convert = convert
        self._slots = list(_slots(module))
        originals = {id(tensor): tensor for _, _, tensor in self._slots}
        self._copies = {key: self._copy(tensor) for key, tensor in originals.items()}
        self._originals = originals
        self._versions = {key: copy._version for key, copy in self._copies.items()}

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        copy = self.fresh(tensor)
        if not isinstance(tensor, nn.Parameter):
            return copy
        return nn.Parameter(copy, requires_grad=tensor.requires_grad)

    def fresh(self, tensor: torch.Tensor) -> torch.Tensor:
        converted = self.convert(source := tensor.detach())
        return converted.clone() if converted is source else converted

    @contextmanager
    def installed(self) -> Iterator[None]:
        self._undo_updates()
        containers = list(_containers(self.module))
        before = [container.copy() for container in containers]
        for container, key, tensor in self._slots:
            container[key] = self._copies[id(tensor)]
        try:
            yield
        finally:
            for container, contents in zip(containers, before, strict=True):
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(contents)

    @torch.no_grad()
    def _undo_updates(self) -> None:
        for key, copy in self._copies.items():
            copy.grad = None
            # Batch norm updates its buffers without raising their version.
            if copy._version != self._versions[key] or not isinstance(copy, nn.Parameter):
                if 0 not in copy.stride():
                    copy.copy_(self.convert(self._originals[key].detach()))
                self._versions[key] = copy._version
