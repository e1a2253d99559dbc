"""A call's arguments, of any classes, taken apart into tensors and put together again."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false

from tpucheck_runner.core.objects import is_opaque, tensors_within, walk

Convert = Callable[[torch.Tensor], torch.Tensor]


class Arguments:
    def __init__(
        self, module: torch.nn.Module, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        self._positional = len(args)
        self._given = {**dict(zip(_parameter_names(module), args, strict=False)), **kwargs}
        found = tensors_within(self._given)
        staying = {id(tensor) for tensor in _left_behind(self._given)}
        # By name. A tensor that is given twice is one tensor here, and stays one.
        self.tensors = {name: t for name, t in found.items() if id(t) not in staying}

    def rebuilt(self, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        """A copy by name, around these tensors, which shares nothing that a call could change."""
        replacements = dict(zip(map(id, self.tensors.values()), tensors, strict=False))
        rebuilt: dict[str, Any] = copy_around(self._given, replacements)
        return rebuilt

    def split(self, named: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        items = list(named.items())
        return tuple(v for _, v in items[: self._positional]), dict(items[self._positional :])


def _parameter_names(module: torch.nn.Module) -> Iterator[str]:
    names = []
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(module.forward).parameters.values()
        names = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
    yield from names
    yield from map(str, range(len(names), 1 << 20))


def copy_around(value: Any, replacements: dict[int, torch.Tensor]) -> Any:
    memo: dict[int, Any] = {}
    for _, part in walk({"": value}):
        if isinstance(part, torch.Tensor):
            memo[id(part)] = replacements[id(part)] if id(part) in replacements else part.clone()
        elif is_opaque(part):
            memo[id(part)] = part
    return copy.deepcopy(value, memo)


def _left_behind(given: dict[str, Any]) -> Iterator[torch.Tensor]:
    """What an argument's own `to` keeps on the CPU, as a PackedSequence does its batch sizes."""
    for _, value in walk(given):
        if isinstance(value, torch.Tensor | type) or not callable(getattr(type(value), "to", None)):
            continue
        # Where its `to` cannot be tried, everything in it is moved.
        with suppress(Exception):
            twin = copy_around(value, {})
            moved = twin.to(torch.device("meta"))
            after = tensors_within({"": twin if moved is None else moved})
            before = tensors_within({"": value})
            yield from (before[name] for name in before.keys() & after.keys() if after[name].is_cpu)


def converted(tensors: Sequence[torch.Tensor], convert: Convert) -> list[torch.Tensor]:
    """Copies that keep strides, shared memory, lazy signs and `requires_grad`.

    `convert` must return new memory.
    """
    copies: dict[int, torch.Tensor] = {}
    for start, end, group in _overlapping(tensors):
        first = _stored(group[0])
        if len(group) > 1 or not is_non_overlapping_and_dense_or_false(first):
            memory = convert(first.as_strided([end - start], [1], start))
            views = [
                memory.as_strided(t.shape, t.stride(), t.storage_offset() - start) for t in group
            ]
        else:
            views = [convert(first)]
        copies |= {id(t): _with_signs_of(t, view) for t, view in zip(group, views, strict=True)}
    every = (copies[id(t)] if id(t) in copies else convert(t.detach()) for t in tensors)
    return [new.requires_grad_(old.requires_grad) for old, new in zip(tensors, every, strict=True)]


def _with_signs_of(model: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.conj() if model.is_conj() else tensor
    return torch._neg_view(tensor) if model.is_neg() else tensor


def _stored(tensor: torch.Tensor) -> torch.Tensor:
    return _with_signs_of(tensor, tensor.detach())


def _overlapping(tensors: Sequence[torch.Tensor]) -> list[tuple[int, int, list[torch.Tensor]]]:
    """Groups of plain tensors whose memory overlaps, each with the span of its storage."""

    def storage(tensor: torch.Tensor) -> tuple[int, str]:
        return tensor.untyped_storage().data_ptr(), str(tensor.dtype)

    plain = [t for t in tensors if t.layout == torch.strided and not t.is_nested and t.numel()]
    groups: list[tuple[int, int, list[torch.Tensor]]] = []
    for tensor in sorted(plain, key=lambda t: (storage(t), t.storage_offset())):
        start, members = int(tensor.storage_offset()), [tensor]
        end = (
            start
            + 1
            + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        )
        if groups and storage(groups[-1][2][0]) == storage(tensor) and start < groups[-1][1]:
            start, earlier_end, earlier = groups.pop()
            end, members = max(end, earlier_end), [*earlier, tensor]
        groups.append((start, end, members))
    return groups
