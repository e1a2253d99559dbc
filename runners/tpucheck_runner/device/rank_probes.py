"""Probes of TorchTPU's process group. Every rank runs each, and all must pass."""

import os
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

from tpucheck_runner.core import torchtpu
from tpucheck_runner.core.messages import Mode
from tpucheck_runner.device.cell import device_settings
from tpucheck_runner.ranks import group

DEVICE = torchtpu.DEVICE
# What the device gave, and what it should have.
Pairs = list[tuple[torch.Tensor, torch.Tensor]]
# Takes the rank, its own values on the device, and those of every rank on the CPU.
Trial = Callable[[int, torch.Tensor, torch.Tensor], Pairs]


def _probe(trial: Trial, mode: Mode = "strict") -> Callable[[], tuple[bool, str]]:
    def probe() -> tuple[bool, str]:
        group.join(DEVICE)
        rank, ranks = dist.get_rank(), dist.get_world_size()
        # Whole numbers, whose sums are exact in any order.
        shuffled = torch.randperm(ranks * 32, generator=torch.Generator().manual_seed(0))
        every = shuffled.float().view(ranks, 8, 4)
        with device_settings(mode, "highest"):
            pairs = [(t.cpu(), right) for t, right in trial(rank, every[rank].to(DEVICE), every)]
        wrong = sum(not torch.equal(*pair) for pair in pairs)
        if wrong:
            return False, f"On rank {rank} of {ranks}, {wrong} of {len(pairs)} results are wrong."
        return True, f"Every result is exact, on {ranks} ranks."

    return probe


def _reduced(own: torch.Tensor, how: Any = dist.ReduceOp.SUM, among: Any = None) -> torch.Tensor:
    result = own.clone()
    dist.all_reduce(result, how, among)
    return result


def _all_reduce(rank: int, own: torch.Tensor, every: torch.Tensor) -> Pairs:
    ways = {"SUM": torch.sum, "AVG": torch.mean, "MAX": torch.amax, "MIN": torch.amin}
    return [(_reduced(own, getattr(dist.ReduceOp, how)), ways[how](every, 0)) for how in ways]  # type: ignore[operator]


def _all_gather(rank: int, own: torch.Tensor, every: torch.Tensor) -> Pairs:
    joined, apart = own.new_empty(every.flatten(0, 1).shape), [own * 0 for _ in every]
    dist.all_gather_into_tensor(joined, own)
    dist.all_gather(apart, own)
    return [(joined, every.flatten(0, 1)), (torch.stack(apart), every)]


def _reduce_scatter(rank: int, own: torch.Tensor, every: torch.Tensor) -> Pairs:
    right = every.sum(0).chunk(len(every))[rank]
    dist.reduce_scatter_tensor(part := own.new_empty(right.shape), own)
    return [(part, right)]


def _all_to_all(rank: int, own: torch.Tensor, every: torch.Tensor) -> Pairs:
    dist.all_to_all_single(parts := torch.empty_like(own), own)
    return [(parts, every.chunk(len(every), 1)[rank].flatten(0, 1))]


def _broadcast(rank: int, own: torch.Tensor, every: torch.Tensor) -> Pairs:
    dist.broadcast(own, src=1)
    return [(own, every[1])]


def _permute(rank: int, own: torch.Tensor, every: torch.Tensor) -> Pairs:
    targets = [(source + 1) % len(every) for source in range(len(every))]
    passed_on = functional.permute_tensor(own.flatten(), targets, dist.group.WORLD)  # type: ignore[arg-type]
    return [(passed_on, every[rank - 1].flatten())]


def _send_recv(rank: int, own: torch.Tensor, every: torch.Tensor) -> Pairs:
    pairs = []
    for scale in (1, 2):
        passed = own * scale
        (dist.recv if rank else dist.send)(passed, 1 - rank)
        pairs.append((passed.cpu(), every[0] * scale))
        # So that the second send is sure to come before its recv.
        time.sleep(rank)
    return pairs


def _batch_send_recv(rank: int, own: torch.Tensor, every: torch.Tensor) -> Pairs:
    other = torch.empty_like(own)
    both = [dist.P2POp(dist.isend, own, 1 - rank), dist.P2POp(dist.irecv, other, 1 - rank)]
    for work in dist.batch_isend_irecv(both):
        work.wait()
    return [(other, every[1 - rank])]


def _subgroups(rank: int, own: torch.Tensor, every: torch.Tensor) -> Pairs:
    mesh, grid = init_device_mesh(DEVICE, (2, 2)), every.unflatten(0, (2, 2))
    return [
        (_reduced(own, among=mesh.get_group(0)), grid.sum(0)[rank % 2]),
        (_reduced(own, among=mesh.get_group(1)), grid.sum(1)[rank // 2]),
    ]


def _new_group(rank: int, own: torch.Tensor, every: torch.Tensor) -> Pairs:
    pair = dist.new_group([0, 1])
    return [(_reduced(own, among=pair), every[:2].sum(0))] if rank < 2 else []


def _spmd_safe(rank: int, own: torch.Tensor, every: torch.Tensor) -> Pairs:
    fused = torchtpu.api().distributed.spmd_safe(lambda x: _reduced(x * 3) + 1)
    return [(fused(own), every.sum(0) * 3 + 1)]


def _spmd_safe_broadcast(rank: int, own: torch.Tensor, every: torch.Tensor) -> Pairs:
    fused = torchtpu.api().distributed.spmd_safe(lambda x: _broadcast(rank, x * 3, every)[0][0])
    return [(fused(own), every[1] * 3)]


def _handshake(rank: int, own: torch.Tensor, every: torch.Tensor) -> Pairs:
    os.environ["TORCH_TPU_SPMD_HANDSHAKE_STAGE"] = "DISPATCH_STAGE"

    def summed(x: torch.Tensor) -> Any:
        return functional.all_reduce(x * 2 if rank else x + 1, "sum", dist.group.WORLD) * 1  # type: ignore[arg-type]

    return [(torch.compile(summed, backend=DEVICE)(own), every[0] + 1 + every[1:].sum(0) * 2)]


def _compiled_collectives(rank: int, own: torch.Tensor, every: torch.Tensor) -> Pairs:
    mesh, wholes = init_device_mesh(DEVICE, (len(every),)), [every[0], every[1][:7]]
    parts = [distribute_tensor(t.to(DEVICE), mesh, [Shard(0)], src_data_rank=None) for t in wholes]
    gather = torch.compile(lambda a, b: (a.full_tensor(), b.full_tensor()), backend=DEVICE)
    return list(zip(gather(*parts), wholes, strict=True))


RANK_PROBES = {
    "all-reduce": _probe(_all_reduce),
    "all-gather": _probe(_all_gather),
    "reduce-scatter": _probe(_reduce_scatter),
    "all-to-all": _probe(_all_to_all),
    "broadcast": _probe(_broadcast),
    "permute": _probe(_permute),
    "send-recv": _probe(_send_recv),
    "batch-send-recv": _probe(_batch_send_recv),
    "subgroups": _probe(_subgroups),
    "new-group": _probe(_new_group),
    "spmd-safe": _probe(_spmd_safe, "fuse"),
    "spmd-safe-broadcast": _probe(_spmd_safe_broadcast, "fuse"),
    "compile-handshake": _probe(_handshake),
    "compile-collectives": _probe(_compiled_collectives),
}
