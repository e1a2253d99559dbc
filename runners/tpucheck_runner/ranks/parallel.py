"""Spreads a model over the ranks. It is copied into reproducers, so it imports nothing of ours."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard


class UnfitError(Exception):
    """The model cannot be spread in this way, on any device."""


def share_of(parallel: str, rank: int, ranks: int) -> float:
    """The weight of this rank's loss. They average 1, and bfloat16 holds each exactly.

    Every rank has the same inputs, so with equal weights a gradient would be right unreduced.
    """
    if parallel not in ("ddp", "fsdp"):
        return 1
    others = [1 - (other % 7 + 1) / 8 for other in range(ranks - 1)]
    return [*others, ranks - sum(others)][rank]


def whole(value: Any) -> Any:
    if isinstance(value, DTensor):
        value = value.full_tensor()
    return value.wait() if isinstance(value, AsyncCollectiveTensor) else value


def own_part(value: Any) -> Any:
    return whole(value.to_local() if isinstance(value, DTensor) else value)


def spread(
    module: nn.Module,
    parallel: str,
    mesh: DeviceMesh,
    own: Callable[[nn.Module, DeviceMesh], Any] | None,
    has_unused: bool,
) -> Any:
    """Gives what is then called. The weights stay where `module` names them."""
    if parallel == "custom":
        if own is None:
            raise UnfitError("This model defines no parallelize(module, mesh).")
        return own(module, mesh)
    if parallel == "tp":
        return _by_own_plan(module, mesh)
    if not any(weight.requires_grad for weight in module.parameters()):
        raise UnfitError("This model has no weight to train, so there is nothing to share.")
    return _replicated(module, mesh, has_unused) if parallel == "ddp" else _sharded(module, mesh)


def _replicated(module: nn.Module, mesh: DeviceMesh, has_unused: bool) -> nn.Module:
    # So that the first broadcast has something to put right.
    with torch.no_grad():
        for weight in module.parameters() if mesh.get_rank() else ():
            weight.zero_()
    return nn.parallel.DistributedDataParallel(module, find_unused_parameters=has_unused)


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost lists of modules."""
    for child in module.children():
        if isinstance(module, nn.ModuleList | nn.Sequential) and not _is_list(child):
            yield child
        else:
            yield from _layers(child)


def _is_list(module: nn.Module) -> bool:
    return type(module).forward is nn.Module.forward


def _sharded(module: nn.Module, mesh: DeviceMesh) -> nn.Module:
    uses = Counter(id(w) for _, w in module.named_parameters(remove_duplicate=False))
    for layer in list(_layers(module)):
        # A weight that is tied to another place must be in one group with it.
        if all(uses[id(weight)] == 1 for weight in layer.parameters()):
            fully_shard(layer, mesh=mesh)
    fully_shard(module, mesh=mesh)
    return module


def _planned(module: nn.Module) -> Iterator[Any]:
    if getattr(module, "tp_plan", None):
        yield module
    else:
        yield from (found for child in module.children() for found in _planned(child))


def _by_own_plan(module: nn.Module, mesh: DeviceMesh) -> nn.Module:
    planned = list(_planned(module))
    if not planned:
        raise UnfitError("This model has no tensor parallel plan of its own (tp_plan).")
    from transformers.distributed import tensor_parallel

    for model in planned:
        config = model.config.get_text_config()
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        own_heads = tensor_parallel.get_kv_heads_per_rank(model.tp_plan, heads, mesh.size())
        if own_heads is None:
            raise UnfitError(f"Its {heads} key heads do not divide among {mesh.size()} ranks.")
        plan = model._expand_parallel_plan(model.tp_plan)
        tensor_parallel.apply_tensor_parallelism(model, mesh, plan)
        model.tie_weights()
        if own_heads != heads:
            model.register_forward_hook(lambda _, __, output: _gather_cache(output, mesh))
    return module


def _gather_cache(output: Any, mesh: DeviceMesh) -> None:
    """Each rank has kept the keys and values of its own heads."""
    for layer in getattr(getattr(output, "past_key_values", None), "layers", ()):
        for name in ("keys", "values"):
            if (own := getattr(layer, name, None)) is not None:
                setattr(layer, name, whole(DTensor.from_local(own, mesh, [Shard(1)])))
