from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tpucheck_runner.placement import Placement
from tpucheck_runner.subject import Batch, Subject
from tpucheck_runner.tensors import Outputs, flatten, to_host

Model = Callable[..., Any]
# Takes the case's input tensors, and gives its named results.
Step = Callable[[Sequence[torch.Tensor]], dict[str, Any]]


class Forward:
    """One call of the model. The other workloads build on this one."""

    training = False

    def __init__(self, subject: Subject, batch: Batch, bfloat16: bool = False) -> None:
        self.module = subject.module
        self.bfloat16 = bfloat16
        self.padding_masks = batch.padding_masks
        self._leaves, self._structure = pytree.tree_flatten((batch.args, batch.kwargs))
        self._batch_tensors = [leaf for leaf in self._leaves if isinstance(leaf, torch.Tensor)]
        # What `prepare` chose in the reference's process. The device is given the same.
        self.prepared: Outputs = {}

    @property
    def inputs(self) -> list[torch.Tensor]:
        return self._batch_tensors

    def prepare(self, placement: Placement) -> Outputs:
        return {}

    def cast(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.bfloat16() if self.bfloat16 and tensor.dtype == torch.float32 else tensor

    def arguments(self, tensors: Sequence[torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        supply = iter(tensors)
        leaves = [next(supply) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        return args, kwargs

    def compute(self, model: Model, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        """The part of the workload that can be exported as one graph."""
        args, kwargs = self.arguments(tensors)
        return flatten(model(*args, **kwargs))

    def finish(self, results: dict[str, Any]) -> dict[str, Any]:
        """What follows the graph, such as the backward pass."""
        return results

    def step(self, model: Model | None = None) -> Step:
        return lambda tensors: self.compute(self.module if model is None else model, tensors)

    @contextmanager
    def placed(self, placement: Placement) -> Iterator[list[torch.Tensor]]:
        """Yields fresh inputs, with the module's tensors in the same place."""
        with placement.installed(), torch.set_grad_enabled(self.training):
            yield [placement.fresh(tensor) for tensor in self.inputs]

    def run(self, placement: Placement) -> Outputs:
        with self.placed(placement) as tensors:
            return to_host(self.finish(self.step()(tensors)))
