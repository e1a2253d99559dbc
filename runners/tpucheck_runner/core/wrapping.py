"""Intercepts module calls without hooks, which would switch off PyTorch's fused fast paths."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

# Takes the module's dotted name, the real call, and its arguments.
Around = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


@contextmanager
def wrapped_calls(
    root: nn.Module, around: Around, only: Collection[str] | None = None
) -> Iterator[None]:
    def wrap(name: str, module: nn.Module) -> None:
        call = module._call_impl
        vars(module)["_call_impl"] = lambda *args, **kwargs: around(name, call, args, kwargs)

    chosen = [
        (name, module) for name, module in root.named_modules() if only is None or name in only
    ]
    for name, module in chosen:
        wrap(name, module)
    try:
        yield
    finally:
        for _, module in chosen:
            vars(module).pop("_call_impl", None)
