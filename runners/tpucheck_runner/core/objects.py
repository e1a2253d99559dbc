"""Walks everything that an object holds, whatever its classes, and can put it back as it was."""

import functools
import random
import re
import sys
from argparse import Namespace
from collections import UserDict, UserList, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

Path = tuple[str, ...]
_ATOMS = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device)
# Other classes of the standard library, such as loggers and threads, lead to the whole process.
_STANDARD_HOLDERS = (SimpleNamespace, Namespace, UserDict, UserList, functools.partial)
_CLOSED_PACKAGES = sys.stdlib_module_names | {"numpy", "tpucheck_runner"}
_CLOSED_MODULES = ("torch._dynamo", "torch._ops", "torch.fx.graph.", "torch.fx.node", "torch._C")
_REGISTRIES = ("_parameters", "_buffers", "_modules")
# A cache's key often names the device or the dtype, which differ between the runs that we compare.
_PORTABLE_KEY = re.compile(r"(?!.*(cpu|tpu|float))[\w.-]+")


def walk(roots: Mapping[str, Any], own_modules: Collection[str] = ()) -> Iterator[tuple[Path, Any]]:
    """Each object once, nearest first. Only `own_modules` have their code's variables walked."""
    queue = deque[tuple[Path, Any]](((name,), value) for name, value in roots.items())
    seen: dict[int, Any] = {}
    while queue:
        path, value = queue.popleft()
        if isinstance(value, _ATOMS) or id(value) in seen:
            continue
        seen[id(value)] = value
        yield path, value
        queue.extend(((*path, key), child) for key, child in _children(value, own_modules))


def tensors_within(
    roots: Mapping[str, Any], own_modules: Collection[str] = ()
) -> dict[str, torch.Tensor]:
    found = ((path, value) for path, value in walk(roots, own_modules) if torch.is_tensor(value))
    return {".".join(part for part in path if part not in _REGISTRIES): t for path, t in found}


def is_opaque(value: Any) -> bool:
    """Whether the walk stops here, at a handle or a piece of code, and not at data."""
    is_container = isinstance(value, dict | list | tuple | set | deque)
    return not (is_container or _has_fields(value) or _own_undo(value))


def _has_fields(value: Any) -> bool:
    if isinstance(value, (torch.nn.Module, *_STANDARD_HOLDERS)):
        return True
    origin = f"{type(value).__module__}."
    closed = origin.partition(".")[0] in _CLOSED_PACKAGES or origin.startswith(_CLOSED_MODULES)
    if closed or isinstance(value, torch.Tensor | type | ModuleType):
        return False
    return hasattr(value, "__dict__") or bool(_slots(value))


def _slots(value: Any) -> list[str]:
    declared = (vars(kind).get("__slots__", ()) for kind in type(value).__mro__)
    names = (name for slots in declared for name in ([slots] if isinstance(slots, str) else slots))
    return [name for name in names if not name.startswith("__")]


def _fields(value: Any, own_modules: Collection[str]) -> dict[str, Any] | None:
    """The variables that are set by name. Dynamo keeps its own, with `__`, among a module's."""
    if isinstance(value, ModuleType | type):
        if (value.__module__ if isinstance(value, type) else value.__name__) not in own_modules:
            return None
        return {name: v for name, v in vars(value).items() if not name.startswith("__")}
    if isinstance(value, CellType):
        with suppress(ValueError):
            return {"cell_contents": value.cell_contents}
    if not _has_fields(value):
        return None
    slots = {name: getattr(value, name) for name in _slots(value) if hasattr(value, name)}
    return {**getattr(value, "__dict__", {}), **slots}


def _children(value: Any, own_modules: Collection[str]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for position, (key, child) in enumerate(value.items()):
            portable = isinstance(key, str) and _PORTABLE_KEY.fullmatch(key)
            yield key if portable else f"#{position}", child
    elif isinstance(value, list | tuple | deque):
        yield from zip(map(str, getattr(value, "_fields", range(len(value)))), value, strict=True)
    elif isinstance(value, FunctionType) and value.__module__ in own_modules:
        yield from zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        yield "defaults", value.__defaults__
    elif isinstance(value, torch.jit.ScriptModule):
        # These live in C++, behind wrappers that are no dicts.
        yield from (item for name in _REGISTRIES for item in getattr(value, name).items())
    yield from (_fields(value, own_modules) or {}).items()


Undo = Callable[[], object]


def remember(value: Any, own_modules: Collection[str]) -> list[Undo]:
    """Steps that put one object's own contents back. Tensors are their placement's business."""
    steps = [_own_undo(value)]
    if (fields := _fields(value, own_modules)) is not None:
        steps.append(lambda: _reset_fields(value, fields, own_modules))
    if isinstance(value, torch.jit.ScriptModule):
        registries: list[Any] = [value._parameters, value._buffers]
        for registry in registries:
            steps += [functools.partial(registry.__setitem__, *item) for item in registry.items()]
    return [step for step in steps if step is not None]


def _own_undo(value: Any) -> Undo | None:
    if isinstance(value, dict | list | set | deque):
        contents = _contents(value)
        return lambda: _refill(value, contents)
    if isinstance(value, np.ndarray) and value.flags.writeable and not isinstance(value, np.memmap):
        return functools.partial(np.copyto, value, value.copy())
    if isinstance(value, torch.Generator | np.random.RandomState):
        generator: Any = value
        return functools.partial(generator.set_state, generator.get_state())
    if isinstance(value, np.random.Generator):
        return functools.partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    if type(value) is random.Random:
        return functools.partial(value.setstate, value.getstate())
    return value.cache_clear if isinstance(value, functools._lru_cache_wrapper) else None


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, contents: list[Any]) -> None:
    now = _contents(container)
    if len(now) == len(contents) and all(a is b for a, b in zip(now, contents, strict=True)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, item in zip(contents, contents[len(contents) // 2 :], strict=False):
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(contents)


def _reset_fields(value: Any, fields: dict[str, Any], own_modules: Collection[str]) -> None:
    # Not through the class's own `__setattr__`, which may register, refuse or convert.
    base: Any = type if isinstance(value, type) else object
    now = _fields(value, own_modules) or {}
    for name in now.keys() - fields.keys():
        base.__delattr__(value, name)
    for name, item in fields.items():
        if name not in now or now[name] is not item:
            base.__setattr__(value, name, item)
