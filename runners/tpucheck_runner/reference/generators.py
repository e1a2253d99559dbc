"""Tells a fresh draw from one whose generator was put back, as activation checkpointing does."""

import sys
import traceback
from collections.abc import Hashable
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils import checkpoint

from tpucheck_runner.core.dispatch import tensors_in
from tpucheck_runner.core.sources import own_line


def generator_state(args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    """A hash of the state of the generator from which an operator with these arguments draws."""
    device = kwargs.get("device") or next((t.device for t in tensors_in(args)), "cpu")
    if (generator := kwargs.get("generator")) is not None:
        state = generator.get_state()
    elif torch.device(device).type == "cpu":
        state = torch.get_rng_state()
    else:
        state = torch.accelerator.random.get_rng_state()
    return hash(state.numpy().tobytes())


def request_of(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    """All that shapes a draw, but the generator and the values of its tensors."""
    given = args, {name: value for name, value in kwargs.items() if name != "generator"}
    return op, repr(pytree.tree_map_only(torch.Tensor, lambda t: (t.shape, t.dtype), given))


def describe_repeat(op: Any, same_state: bool) -> dict[str, Any]:
    """For a draw that is being repeated on the CPU: who put its generator back, and where."""
    stack = traceback.walk_stack(sys._getframe())
    frames = [(frame.f_code.co_filename, line) for frame, line in stack]
    in_checkpoint = any(file == checkpoint.__file__ for file, _ in frames)
    rewound = "both" if same_state else "by-checkpoint" if in_checkpoint else "cpu-only"
    site = own_line(frames)
    return {"op": op._schema.name, "rewound": rewound, **({"site": site} if site else {})}
