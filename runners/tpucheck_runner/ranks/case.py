"""Any workload, with its model spread over the ranks. Each rank gives whole results."""

import copy
import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.distributed.tensor.experimental import implicit_replication

from tpucheck_runner.core.placement import Placement
from tpucheck_runner.core.repro import map_tensors
from tpucheck_runner.core.subject import ProblemError
from tpucheck_runner.core.tensors import Outputs, flatten
from tpucheck_runner.ranks.parallel import UnfitError, own_part, share_of, spread, whole
from tpucheck_runner.workloads.calls import without_call
from tpucheck_runner.workloads.forward import Forward, Model


def on_ranks(case: Forward, parallel: str, device: str) -> Forward:
    """On `device` only. Anywhere else it stays one model, to compare with."""
    case.__class__ = type(type(case).__name__, (OnRanks, type(case)), {})
    assert isinstance(case, OnRanks)
    case.parallel = parallel
    case.mesh = init_device_mesh(device, (dist.get_world_size(),))
    return case


class OnRanks(Forward):
    parallel: str
    mesh: DeviceMesh
    # What the model has become, while it is installed.
    _spread: Model | None = None

    @property
    def entry(self) -> Model:
        return self._call

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        return (self.module if self._spread is None else self._spread)(*args, **kwargs)

    @contextmanager
    def installed(self, placement: Placement) -> Iterator[Outputs]:
        """Spreading cannot be undone, so a twin undergoes it."""
        subject = self.subject
        if placement.device == self.mesh.device_type:
            self.module = _twin_of(subject.module)
            self.subject = replace(subject, module=self.module)
        try:
            with super().installed(placement) as start:
                self._known = {name for name in start if not name.startswith("parameter:")}
                yield start
        finally:
            self.subject, self.module, self._spread = subject, subject.module, None
            # Its hooks hold it, with all its weights, in cycles.
            gc.collect()

    def once_placed(self, placement: Placement) -> None:
        if placement.device != self.mesh.device_type:
            return
        shapes = {name: weight.shape for name, weight in self.module.named_parameters()}
        own = self.subject.training.get("parallelize")
        try:
            self._spread = spread(self.module, self.parallel, self.mesh, own, self.has_unused())
        except UnfitError as error:
            raise ProblemError("not-applicable", str(error)) from None
        if not callable(self._spread):
            given = type(self._spread).__name__
            raise ProblemError("load", f"parallelize() must return the module to call, not {given}")
        if self.training:
            self._require_whole_weights(shapes)

    def _require_whole_weights(self, shapes: dict[str, torch.Size]) -> None:
        now = dict(self.module.named_parameters())
        is_module = isinstance(self._spread, torch.nn.Module)
        used = {id(w) for w in (self._spread if is_module else self.module).parameters()}  # type: ignore[union-attr]
        for name, shape in shapes.items():
            if name not in now or now[name].shape != shape or id(now[name]) not in used:
                message = f"The gradient of {name} cannot be gathered; keep it as a DTensor."
                raise ProblemError("not-applicable", message)

    def state(self) -> dict[str, torch.Tensor]:
        """Not the tensors that spreading adds, nor the weights that it rewrites."""
        wanted = self._known | set(map(without_call, self.plan.changing))
        return {name: whole(t) for name, t in super().state().items() if name in wanted}

    def compute(self, model: Model, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        def gathered(*args: Any, **kwargs: Any) -> Any:
            output = model(*args, **kwargs)
            has_parts = any(isinstance(leaf, DTensor) for leaf in flatten(output).values())
            return map_tensors(output, lambda _, tensor: whole(tensor)) if has_parts else output

        return super().compute(gathered, tensors)

    def finish(
        self, results: dict[str, Any], tensors: Sequence[torch.Tensor], call: int | None = None
    ) -> dict[str, Any]:
        share = share_of(self.parallel, self.mesh.get_rank(), self.mesh.size())
        if self.training and self._spread is not None and share != 1:
            results["loss"].register_hook(lambda gradient: gradient * share)
            for position in self.plan.differentiated:
                if tensors[position].requires_grad:
                    tensors[position].register_hook(lambda gradient: gradient / share)
        # One optimiser may hold sharded weights beside plain ones.
        with implicit_replication():
            results = super().finish(results, tensors, call)
        # A step that is timed gathers nothing.
        return {name: (own_part if call is None else whole)(t) for name, t in results.items()}

    def laid_out(self, values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        if not isinstance(like, DTensor):
            return super().laid_out(values, like)
        moved = values.to(like.dtype).to(like.device)
        return distribute_tensor(moved, like.device_mesh, like.placements, src_data_rank=None)


def _twin_of(module: torch.nn.Module) -> torch.nn.Module:
    """It shares the weights' memory, which every placement copies before it runs."""
    twins = {id(w): torch.nn.Parameter(w.data, w.requires_grad) for w in module.parameters()}
    try:
        return copy.deepcopy(module, twins)
    except Exception as error:
        message = f"A model on several ranks must allow copy.deepcopy: {error}"
        raise ProblemError("load", message) from error
