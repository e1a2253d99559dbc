"""Several steps in training mode, with AdamW or the user's own optimiser and loss.

Adam turns the rounding of a tiny gradient into a whole step, so two honest runs soon part ways.
Each run's gradients are therefore judged and then put aside, and every run's optimiser is given the
same ones, from a run on the CPU. What is left in its steps is their own rounding.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from tpucheck_runner.core.placement import Placement
from tpucheck_runner.core.subject import Batch, ProblemError
from tpucheck_runner.core.tensors import Outputs, flatten
from tpucheck_runner.workloads.calls import step_prefix
from tpucheck_runner.workloads.forward import Forward, Model
from tpucheck_runner.workloads.train import Train, backward, outside_autocast

# At PyTorch's own rate, two steps take a trained model to where rounding swamps its gradients.
ADAMW: dict[str, Any] = {"lr": 2e-4, "weight_decay": 0.1}


class Finetune(Train):
    _records = False

    def adapted(self, batch: Batch) -> Batch:
        for name, given in self.subject.training.items():
            if not callable(given):
                message = f"`{name}` must be a function, not {type(given).__name__}."
                raise ProblemError("load", message)
        self._loss = self.subject.training.get("loss")
        self._loss_arguments = batch.loss_arguments
        if self._loss_arguments and self._loss is None:
            raise ProblemError("load", "The model has targets, and no `loss` that takes them.")
        return super().adapted(batch)

    @property
    def calls(self) -> int:
        return 1 if self.plan.variation is None else self.steps or 1

    def prefix(self, call: int) -> str:
        return step_prefix(call)

    def state(self) -> dict[str, torch.Tensor]:
        stepped = {f"parameter:{name}" for name in self._trained()}
        return {name: tensor for name, tensor in super().state().items() if name not in stepped}

    def _trained(self) -> dict[str, torch.nn.Parameter]:
        return {name: w for name, w in self.module.named_parameters() if w.requires_grad}

    def further_inputs(self) -> list[torch.Tensor]:
        return self._loss_arguments if self._loss else super().further_inputs()

    def prepare(self) -> None:
        if not self._trained():
            raise ProblemError("not-applicable", "This model has no weight to train.")
        if self._loss is None:
            self.choose_loss()
        self._records = True
        Forward.prepare(self)
        self._records = False

    @contextmanager
    def installed(self, placement: Placement) -> Iterator[Outputs]:
        with super().installed(placement) as start:
            try:
                self.module.train()
            except NotImplementedError as error:
                raise ProblemError("not-applicable", "This model has no training mode.") from error
            own = self.subject.training.get("optimizer")
            weights = self._trained().values()
            self._optimizer = own(self.module) if own else torch.optim.AdamW(weights, **ADAMW)
            try:
                yield start
            finally:
                # Its state is twice the size of the weights.
                del self._optimizer

    def compute(self, model: Model, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        if (loss := self._loss) is None:
            return super().compute(model, tensors)

        def with_loss(*args: Any, **kwargs: Any) -> dict[str, Any]:
            output = model(*args, **kwargs)
            return {
                **flatten(output),
                "loss": loss(output, *tensors[len(self.arguments.tensors) :]),
            }

        return super().compute(with_loss, tensors)

    def finish(
        self, results: dict[str, Any], tensors: Sequence[torch.Tensor], call: int | None = None
    ) -> dict[str, Any]:
        backward(loss := results["loss"])
        # Only now, since FSDP lends the model whole weights until its backward pass is over.
        weights = self._trained()
        gradients = {name: w.grad for name, w in weights.items() if w.grad is not None}
        if call is not None:
            with _disable_current_modes():
                for name in gradients:
                    self._share_gradient(weights[name], f"gradient{call}:{name}")
        with outside_autocast(loss):
            self._optimizer.step()
        self.module.zero_grad()
        results = {"loss": loss, **results, **{f"gradient:{n}": g for n, g in gradients.items()}}
        # A wrong step stays in the weights, so the last stands for all.
        if call is None or call == self.calls - 1:
            return results | {f"updated:{name}": w.detach() for name, w in weights.items()}
        if self.dtype == "bfloat16":
            _keep_in_bfloat16(weights)
        return results

    def _share_gradient(self, weight: torch.Tensor, name: str) -> None:
        gradient = weight.grad
        if gradient is None or gradient.layout != torch.strided or gradient.is_complex():
            return
        if self._records:
            # Every dtype holds these exactly.
            self.prepared[name] = gradient.to(torch.bfloat16, copy=True).contiguous()
        if name in self.prepared:
            weight.grad = self.laid_out(self.prepared[name], weight)


def _keep_in_bfloat16(weights: dict[str, torch.nn.Parameter]) -> None:
    """The reference must lose the small steps that bfloat16 weights lose, or it would drift."""
    with torch.no_grad(), _disable_current_modes():
        for weight in weights.values():
            if weight.is_floating_point() and weight.dtype != torch.bfloat16:
                weight.copy_(weight.bfloat16())
