"""Runs one rank on the CPU with peers that only pretend, so that nothing can hang or differ."""

import os
import sys
import traceback
from contextlib import suppress
from typing import Any

import torch.distributed as dist
from torch.distributed.tensor import DTensor
from torch.testing._internal.distributed.fake_pg import FakeStore

from tpucheck_runner.core.dispatch import OperatorWatch, tensors_in
from tpucheck_runner.core.placement import HOST
from tpucheck_runner.core.sources import own_line
from tpucheck_runner.core.tensors import signature
from tpucheck_runner.ranks.case import on_ranks
from tpucheck_runner.workloads.forward import Forward

_NAMESPACES = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor")
# Ranks make these alone, or rightly with other shapes.
_UNEQUAL = ("send", "recv_", "recv_any_source_", "wait_tensor", "_wrap_tensor_autograd")
_OF_ANY_SHAPE = ("alltoall_", "alltoall_base_", "all_to_all_single", "gather_", "scatter_")


class _Calls(OperatorWatch):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[dict[str, Any]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # It comes back as operators on the local parts, and as collectives.
        if DTensor in types:
            return NotImplemented
        return super().__torch_dispatch__(op, types, args, kwargs)

    def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        is_collective = op.namespace in _NAMESPACES and name not in _UNEQUAL
        frames = traceback.walk_stack(sys._getframe())
        site = own_line((frame.f_code.co_filename, line) for frame, line in frames)
        shown = [] if name in _OF_ANY_SHAPE else [*map(signature, tensors_in(args)[:2])]
        if not is_collective:
            shown += [repr(each) for each in args if isinstance(each, int | float)]
        if is_collective or site:
            call = {"call": f"{name.strip('_')}({', '.join(shown)})", "isCollective": is_collective}
            self.calls.append({**call, "site": site} if site else call)
        return op(*args, **kwargs)


def rehearse(case: Forward, parallel: str) -> dict[str, Any]:
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("fake", rank=rank, world_size=ranks, store=FakeStore())
    watch = _Calls()
    try:
        on_ranks(case, parallel, "cpu").observe(HOST, watch=lambda _: watch)
    finally:
        with suppress(Exception):
            dist.destroy_process_group()
    return {"calls": watch.calls}
