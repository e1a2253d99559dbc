"""Finding out whether a model accepts some inputs, without leaving a trace on it."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tpucheck_runner.core.subject import Batch

PLAIN_TABLES = (dict, OrderedDict)


@contextmanager
def undisturbed(module: torch.nn.Module) -> Iterator[None]:
    """Drops what a call caches on the module: it would stay behind when the module moves."""
    owners = [vars(part) for part in module.modules()]
    # Buffers, hooks and caches live in dictionaries of their own.
    tables = owners + [v for owner in owners for v in owner.values() if type(v) in PLAIN_TABLES]
    saved = [(table, dict(table)) for table in tables]
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[], device_type="cpu"):
            yield
    finally:
        for table, content in saved:
            table.clear()
            table.update(content)


def try_call(module: torch.nn.Module, batch: Batch, with_targets: bool = False) -> Any:
    with undisturbed(module):
        output = module(*batch.args, **batch.kwargs, **(batch.targets if with_targets else {}))
    if not any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(output)):
        raise ValueError("the model returns no tensor")
    return output
