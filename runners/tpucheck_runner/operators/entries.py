"""PyTorch's OpInfo database. Importing it sets flags that would break models, so it comes late."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch

from tpucheck_runner.core.subject import ProblemError

DATABASE = "torch.testing._internal.common_methods_invocations"
# An OpInfo, whose class cannot be imported here.
Entry = Any


def _unseeded(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


@functools.cache
def all_entries() -> dict[str, Entry]:
    database: Any = importlib.import_module(DATABASE)
    # It seeds every random call alike, where we need many different draws.
    database.wrapper_set_seed = _unseeded
    return {entry.full_name: entry for entry in database.op_db}


def entry_named(name: str) -> Entry:
    if name not in all_entries():
        raise ProblemError("not-found", f"torch {torch.__version__} has no OpInfo entry {name}.")
    return all_entries()[name]


def aten_names(entry: Entry) -> list[str]:
    """The names under which a model's graph would hold this operator, its own first."""
    given = [entry.aten_name, entry.name, *(alias.name for alias in entry.aliases)]
    names = [
        name
        for each in given
        for plain in [each.removeprefix("nn.functional.").removeprefix("torch.ops.aten.")]
        for name in (plain.replace(".", "_"), plain.strip("_"))
        if hasattr(torch.ops.aten, name) and callable(getattr(torch.ops.aten, name))
    ]
    return [f"aten::{name}" for name in dict.fromkeys(names)]


def needs_lapack(entry: Entry) -> bool:
    """PyTorch promises nothing of these for matrices that are singular or not finite."""
    mark = importlib.import_module(DATABASE).skipCPUIfNoLapack
    return any(mark in getattr(each, "decorators", [each]) for each in entry.decorators)
