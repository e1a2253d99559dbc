"""Runs on four ranks: each collective, on seeded cases, through TorchTPU and through Gloo."""

import random

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh
from torch_tpu._internal.compile import tpu_torch_compile as compiler

CASES = 5
dist.init_process_group("tpu_dist")
rank = dist.get_rank()
mesh = init_device_mesh("tpu", (2, 2))
members = {"all": [[0, 1, 2, 3]], "columns": [[0, 2], [1, 3]], "rows": [[0, 1], [2, 3]]}
groups = {
    "tpu": {"all": dist.group.WORLD, "columns": mesh.get_group(0), "rows": mesh.get_group(1)},
    "cpu": {
        name: dist.new_subgroups_by_enumeration(lists, backend="gloo")[0]
        for name, lists in members.items()
    },
}


def all_reduce(x, group, choices):
    dist.all_reduce(x, getattr(dist.ReduceOp, choices.choice(["SUM", "MAX", "MIN"])), group)
    return x


def all_gather(x, group, choices):
    parts = [torch.empty_like(x) for _ in range(group.size())]
    dist.all_gather(parts, x, group)
    return torch.stack(parts)


def reduce_scatter(x, group, choices):
    part = x.new_empty(len(x) // group.size(), *x.shape[1:])
    dist.reduce_scatter_tensor(part, x, group=group)
    return part


def all_to_all(x, group, choices):
    dist.all_to_all_single(result := torch.empty_like(x), x, group=group)
    return result


def uneven_all_to_all(x, group, choices):
    # TorchTPU wants every rank to give as many rows in all.
    row = torch.tensor(choices.choices(range(group.size()), k=len(x))).bincount(minlength=4)
    sizes = torch.stack([row[: group.size()].roll(by) for by in range(group.size())])
    given, taken = sizes[group.rank()].tolist(), sizes[:, group.rank()].tolist()
    result = x.new_empty(sum(taken), *x.shape[1:])
    dist.all_to_all_single(result, x, taken, given, group)
    return result


def broadcast(x, group, choices):
    dist.broadcast(x, group=group, group_src=choices.randrange(group.size()))
    return x


def permute(x, group, choices):
    targets = choices.sample(range(group.size()), group.size())
    return functional.permute_tensor(x.flatten(), targets, group) + 0


def run_stablehlo(x, operation, attributes):
    """TorchTPU builds its broadcast and its permute from other collectives."""
    element = {torch.float32: "f32", torch.int32: "i32", torch.bfloat16: "bf16"}[x.dtype]
    tensor = f"tensor<{'x'.join(map(str, x.shape))}x{element}>"
    program = f"""func.func @main(%x: {tensor}) -> {tensor} {{
      %y = "stablehlo.{operation}"(%x) {{{attributes}}} : ({tensor}) -> {tensor}
      return %y : {tensor} }}"""
    return compiler.execute(compiler.compile_mlir(compiler.parse_mlir_text(program)), [x])[0]


def stablehlo_broadcast(x, group, choices):
    order = choices.sample(range(4), 4)
    if x.is_cpu:
        dist.broadcast(x, order[0], groups["cpu"]["all"])
        return x
    listed = f"replica_groups = dense<[{order}]> : tensor<1x4xi64>"
    return run_stablehlo(x, "collective_broadcast", listed)


def stablehlo_permute(x, group, choices):
    targets = choices.sample(range(4), 4)
    if x.is_cpu:
        every = all_gather(x, groups["cpu"]["all"], choices)
        return every[targets.index(rank)] if targets.index(rank) < 3 else x * 0
    pairs = [[source, targets[source]] for source in range(3)]
    listed = f"source_target_pairs = dense<{pairs}> : tensor<3x2xi64>"
    return run_stablehlo(x, "collective_permute", listed)


def send_and_recv(x, group, choices):
    source, target = choices.sample(range(group.size()), 2)
    # TorchTPU mixes up two transfers that have one tag.
    tag = choices.randrange(2**30)
    if group.rank() == source:
        dist.send(x, group=group, group_dst=target, tag=tag)
    elif group.rank() == target:
        dist.recv(x, group=group, group_src=source, tag=tag)
    return x


for collective in (
    *(all_reduce, all_gather, reduce_scatter, all_to_all),
    *(uneven_all_to_all, broadcast, permute, send_and_recv),
    *(stablehlo_broadcast, stablehlo_permute),
):
    for case in range(CASES):
        seed = f"{collective.__name__} {case}"
        shared = random.Random(seed)
        among = list(members)[case % 3]
        shape = [4 * shared.randint(1, 3), *shared.sample(range(1, 6), shared.randint(0, 2))]
        dtype = shared.choice([torch.float32, torch.float32, torch.int32, torch.bfloat16])
        torch.default_generator.manual_seed(100 * case + rank)
        # Sums of four of these are exact in every one of the dtypes.
        own = torch.randint(-30, 30, shape).to(dtype)
        actual, expected = (
            collective(own.to(device, copy=True), groups[device][among], random.Random(seed)).cpu()
            for device in ("tpu", "cpu")
        )
        assert torch.equal(actual, expected), (seed, among, shape, dtype, actual, expected)
    if rank == 0:
        print(collective.__name__, "agrees", flush=True)
