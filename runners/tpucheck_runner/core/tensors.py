"""Finds every value in a model's output, however nested, and writes them as safetensors."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

Outputs = dict[str, torch.Tensor]
_SCALARS = (bool, int, float, complex, torch.SymInt, torch.SymFloat, torch.SymBool)


def flatten(output: Any) -> dict[str, Any]:
    """Maps a path such as `hidden_states.2` to each tensor, number or string."""
    leaves: dict[str, Any] = {}
    for path, leaf in _walk(output, (), frozenset(), tensors_only=False):
        name = ".".join(path) or "output"
        while name in leaves:
            name += "'"
        leaves[name] = leaf
    return leaves


def _walk(
    value: Any, path: tuple[str, ...], parents: frozenset[int], tensors_only: bool
) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, torch.Tensor) and value.is_nested:
        value = list(value.unbind())
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        yield path, value
    elif isinstance(value, (*_SCALARS, str)):
        if not tensors_only:
            yield path, value
    elif id(value) not in parents and not isinstance(value, torch.nn.Module | type):
        is_container, children = _children(value)
        for key, child in children:
            # An arbitrary object's numbers are its settings, not results.
            only = tensors_only or not is_container
            yield from _walk(child, (*path, str(key)), parents | {id(value)}, only)


def _children(value: Any) -> tuple[bool, list[tuple[Any, Any]]]:
    if isinstance(value, Mapping):
        return True, list(value.items())
    if isinstance(value, list | tuple | deque):
        return True, list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value):
        declared = {
            field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)
        }
        return True, list({**declared, **getattr(value, "__dict__", {})}.items())
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    return False, [(name, getattr(value, name, None)) for name in names if name[:2] != "__"]


def to_host(leaves: Mapping[str, Any]) -> Outputs:
    return {name: as_host_tensor(leaf) for name, leaf in leaves.items()}


def as_host_tensor(leaf: Any) -> torch.Tensor:
    if isinstance(leaf, str):
        return torch.tensor(list(leaf.encode()), dtype=torch.uint8)
    if not isinstance(leaf, torch.Tensor):
        return torch.tensor(leaf)
    tensor = leaf.detach().cpu()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    # A copy, since the model may reuse the memory and safetensors refuses shared storage.
    return tensor.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def signature(tensor: torch.Tensor) -> str:
    return f"{dtype_name(tensor.dtype)}[{','.join(map(str, tensor.shape))}]"


def describe(outputs: Outputs) -> list[dict[str, Any]]:
    return [
        {"name": name, "dtype": dtype_name(tensor.dtype), "shape": list(tensor.shape)}
        for name, tensor in outputs.items()
    ]


def save(outputs: Outputs, file: Path) -> None:
    save_file(
        {name: torch.view_as_real(t) if t.is_complex() else t for name, t in outputs.items()}, file
    )
