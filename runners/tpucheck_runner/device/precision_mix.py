"""Runs parts of a model at a higher precision than the rest."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch

from tpucheck_runner.core import torchtpu
from tpucheck_runner.core.placement import HOST
from tpucheck_runner.core.wrapping import wrapped_calls
from tpucheck_runner.reference.arithmetic import Arithmetic
from tpucheck_runner.workloads.forward import Forward


def raised_precision(
    module: torch.nn.Module, levels: Mapping[str, str]
) -> AbstractContextManager[None]:
    def around(name: str, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with torchtpu.precision_scope(levels[name]):
            return call(*args, **kwargs)

    return wrapped_calls(module, around, only=levels)


def modules_with_products(case: Forward) -> list[dict[str, Any]]:
    """The modules that a precision can affect, each with its caller and its count of products."""
    arithmetic = Arithmetic()
    found: dict[str, dict[str, Any]] = {}
    callers: list[str | None] = [None]

    def around(name: str, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        entry = found.setdefault(name, {"name": name, "caller": callers[-1], "products": 0})
        before = arithmetic.products
        callers.append(name)
        output = call(*args, **kwargs)
        callers.pop()
        entry["products"] += arithmetic.products - before
        return output

    placed = case.placed(HOST)
    with placed as inputs, wrapped_calls(case.module, around), arithmetic.applied():
        case.step()(inputs)
    return [entry for entry in found.values() if entry["products"]]
