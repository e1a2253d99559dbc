"""One step of plain SGD, with the model in eval mode.

Adam would magnify harmless noise, and so would batch statistics taken over two items.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from tpucheck_runner.placement import Placement
from tpucheck_runner.subject import Batch, ProblemError, Subject
from tpucheck_runner.tensors import Outputs
from tpucheck_runner.workloads.forward import Forward, Model

PROJECTION, RATE = "projection:", "rate:"
# Larger values are mask fills, which would drown the loss.
LARGEST_PROJECTED = 1e4


class Train(Forward):
    training = True

    def __init__(self, subject: Subject, batch: Batch, seed: int) -> None:
        with_targets = replace(batch, kwargs={**batch.kwargs, **batch.targets}, padding_masks=[])
        super().__init__(subject, with_targets)
        self._seed = seed
        self._masks = batch.padding_masks

    def _projected_names(self) -> list[str]:
        return sorted(name for name in self.prepared if name.startswith(PROJECTION))

    @property
    def inputs(self) -> list[torch.Tensor]:
        return [*super().inputs, *(self.prepared[name] for name in self._projected_names())]

    def prepare(self, placement: Placement) -> Outputs:
        with self.placed(placement) as tensors:
            outputs = super().compute(self.module, tensors)
        learnable = {
            name: value.detach()
            for name, value in outputs.items()
            if isinstance(value, torch.Tensor) and value.requires_grad and value.is_floating_point()
        }
        if not learnable:
            raise ProblemError("not-applicable", "No output of this model depends on a weight.")
        if "loss" not in learnable:
            generator = torch.Generator().manual_seed(self._seed)
            for name, value in learnable.items():
                self.prepared[PROJECTION + name] = self._projection(value, generator)
        with self.placed(placement) as tensors:
            self.compute(self.module, tensors)["loss"].backward()
            for name, weight in self.module.named_parameters():
                if weight.grad is not None:
                    self.prepared[RATE + name] = _visible_rate(weight.detach(), weight.grad)
        return self.prepared

    def _projection(self, output: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        used = output.abs() < LARGEST_PROJECTED
        for mask in self._masks:
            if output.ndim > 2 and output.shape[:2] == mask.shape:
                used &= mask.reshape(*mask.shape, *[1] * (output.ndim - 2))
        real = torch.where(used, output, 0).float()
        # Leaning towards the output keeps the loss clear of zero, where it could not be judged.
        lean = real / real.square().mean().sqrt().clamp_min(1e-30)
        return ((torch.randn(output.shape, generator=generator) + lean) * used).contiguous()

    def compute(self, model: Model, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        outputs = super().compute(model, tensors)
        names = self._projected_names()
        if not names:
            return {"loss": outputs["loss"].mean()}
        terms = [
            (torch.where(weights != 0, outputs[name.removeprefix(PROJECTION)], 0) * weights).mean()
            for name, weights in zip(names, tensors[-len(names) :], strict=True)
        ]
        return {"loss": sum(terms[1:], terms[0])}

    def finish(self, results: dict[str, Any]) -> dict[str, Any]:
        results["loss"].backward()
        weights = {n: w for n, w in self.module.named_parameters() if w.grad is not None}
        before = {name: weight.detach().clone() for name, weight in weights.items()}
        groups = [
            {"params": [weight], "lr": float(self.prepared.get(RATE + name, 1.0))}
            for name, weight in weights.items()
        ]
        if groups:
            torch.optim.SGD(groups).step()
        return {
            "loss": results["loss"].detach(),
            **{f"gradient:{name}": weight.grad for name, weight in weights.items()},
            **{f"update:{name}": w.detach() - before[name] for name, w in weights.items()},
        }


def _visible_rate(weight: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
    """A step as large as the weight, since float32 would round a small one away."""
    ratio = (weight.abs().double().norm() / gradient.to_dense().abs().double().norm()).nan_to_num(
        1, 1
    )
    return torch.exp2(ratio.log2().round().clamp(0, 40))
