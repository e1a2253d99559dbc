"""Finding out whether a model accepts some inputs, without leaving a trace on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tpucheck_runner.subject import Batch


@contextmanager
def undisturbed(module: torch.nn.Module) -> Iterator[None]:
    """Drops what a call caches on the module: it would stay behind when the module moves."""
    saved = [(part, vars(part) | {"_buffers": dict(part._buffers)}) for part in module.modules()]
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[], device_type="cpu"):
            yield
    finally:
        for part, attributes in saved:
            vars(part).clear()
            vars(part).update(attributes)


def try_call(module: torch.nn.Module, batch: Batch, with_targets: bool = False) -> Any:
    with undisturbed(module):
        output = module(*batch.args, **batch.kwargs, **(batch.targets if with_targets else {}))
    if not any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(output)):
        raise ValueError("the model returns no tensor")
    return output
