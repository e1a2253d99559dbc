"""One compiled program, called at a middling batch size, at the smallest and at its bound."""

from collections.abc import Sequence
from typing import Any

import torch

from tpucheck_runner.core.subject import ProblemError
from tpucheck_runner.workloads.forward import SMALLEST_BATCH, Forward, Model


class Bounded(Forward):
    resizable = False

    def _sizes(self) -> list[int]:
        assert self.batch_bound is not None
        return [(SMALLEST_BATCH + self.batch_bound) // 2, SMALLEST_BATCH, self.batch_bound]

    def inputs(self, call: int = 0) -> list[torch.Tensor]:
        """The model's own, and then each size's. Their rows repeat the model's own."""
        given, batched = super().inputs(call), self.batched()
        if not batched:
            raise ProblemError("not-applicable", "This model's inputs have no batch to vary.")
        return given + [
            tensor[torch.arange(size) % len(tensor)] if position in batched else tensor.clone()
            for size in self._sizes()
            for position, tensor in enumerate(given)
        ]

    def prepare(self) -> None:
        try:
            super().prepare()
        except RuntimeError as error:
            message = f"This model takes no other batch size on PyTorch's own CPU: {error}"
            raise ProblemError("not-applicable", message) from error

    def compute(self, model: Model, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        count = len(self.arguments.tensors)
        results: dict[str, Any] = {}
        for number, size in enumerate(self._sizes(), 1):
            sized = super().compute(model, tensors[number * count : (number + 1) * count])
            results |= {f"batch{size}:{name}": value for name, value in sized.items()}
        return results
