"""Small checks of the runtime itself, for faults that whole models may never meet."""

import os
import tempfile
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tpucheck_runner.core import torchtpu
from tpucheck_runner.core.messages import Mode
from tpucheck_runner.core.vocabulary import MODES, PRECISIONS
from tpucheck_runner.device.attention_probes import ATTENTION_PROBES
from tpucheck_runner.device.canary import relative_error
from tpucheck_runner.device.cell import device_settings
from tpucheck_runner.device.rank_probes import RANK_PROBES

DEVICE = torchtpu.DEVICE
EAGER_MODES: tuple[Mode, ...] = ("strict", "debug", "fuse")
# Each further pass should cut a product's error at least this many times.
STEP_GAIN = 4

# Whether the probe passed, and what it measured.
Finding = tuple[bool, str]


def _seeded(*shape: int, seed: int = 0) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def views() -> Finding:
    def update(base: torch.Tensor) -> torch.Tensor:
        row, transposed = base[1], base.t()
        row.add_(10)
        transposed[2].mul_(2)
        base[::2, 1:3].zero_()
        base.diagonal().sub_(1)
        return torch.cat([base.flatten(), row, transposed.flatten()])

    start = torch.arange(16.0).reshape(4, 4)
    wrong = []
    for mode in EAGER_MODES:
        with device_settings(mode, "highest"):
            if not torch.equal(update(start.to(DEVICE)).cpu(), update(start.clone())):
                wrong.append(mode)
    return (
        not wrong,
        f"Differs from the CPU in {', '.join(wrong)}." if wrong else "Exact in each eager mode.",
    )


def eager_modes() -> Finding:
    x, w = _seeded(32, 64), _seeded(64, 64, seed=1) / 8
    answers = []
    for mode in EAGER_MODES:
        with device_settings(mode, "highest"):
            hidden = functional.gelu(x.to(DEVICE) @ w.to(DEVICE))
            answers.append(functional.layer_norm(hidden, [64]).softmax(-1).cpu())
    spread = max(relative_error(answer, answers[0].double()) for answer in answers)
    return spread < 1e-6, f"The largest relative difference is {spread:.1e}."


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return self.function(left, right)


def _errors_by_precision(
    mode: Mode,
    function: Callable[..., torch.Tensor],
    shape: tuple[int, ...],
    backward: bool,
) -> list[float]:
    def result(
        call: Callable[..., torch.Tensor], place: Callable[[torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        left, right = (
            place(_seeded(*shape, seed=seed)).requires_grad_(backward) for seed in (0, 1)
        )
        if mode == "export" and not left.is_cpu:
            call = torch.export.export(_Function(call), (left, right)).module()
        output = call(left, right)
        if backward:
            output = torch.autograd.grad(output, left, place(_seeded(*output.shape, seed=2)))[0]
        return output.detach().cpu()

    exact = result(function, torch.Tensor.double)
    errors = []
    for precision in PRECISIONS:
        torch._dynamo.reset()
        call = torch.compile(function, backend="tpu") if mode == "compile" else function
        with device_settings(mode, precision):
            errors.append(relative_error(result(call, lambda tensor: tensor.to(DEVICE)), exact))
    return errors


def _falls(errors: list[float]) -> bool:
    medium, high, highest = errors
    return medium > STEP_GAIN * high and high > STEP_GAIN * highest


def _listed(errors: list[float]) -> str:
    return ", ".join(
        f"{error:.1e} at {level}" for error, level in zip(errors, PRECISIONS, strict=True)
    )


def _precision_probe(
    function: Callable[..., torch.Tensor], shape: tuple[int, ...], backward: bool = False
) -> Callable[[], Finding]:
    def probe() -> Finding:
        for mode in MODES:
            errors = _errors_by_precision(mode, function, shape, backward)
            if not _falls(errors):
                return False, f"In {mode} mode the error does not fall: {_listed(errors)}."
        return True, f"The error falls in all five modes; in {mode}: {_listed(errors)}."

    return probe


def _product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return left @ right


def _convolution(image: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return functional.conv2d(image, weight, padding=1)


def compile_cache() -> Finding:
    """Cells switch this cache off. Here it is as users have it, in an empty folder."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        with torch._functorch.config.patch(enable_autograd_cache=True):
            errors = _errors_by_precision("compile", _product, (128, 128), backward=False)
    verdict = (
        "" if _falls(errors) else "The on-disk cache serves the program of another precision: "
    )
    return _falls(errors), f"{verdict}{_listed(errors)}."


def cache_reuse() -> Finding:
    counts = []
    for seed in range(2):
        before = torchtpu.compilations()
        with device_settings("strict", "medium"):
            (_seeded(7, 13, seed=seed).to(DEVICE).tanh() * 3).sum(0).cpu()
        counts.append(torchtpu.compilations() - before)
    return counts[0] > 0 and counts[
        1
    ] == 0, f"{counts[0]} compilations, then {counts[1]} for the same shape."


def seeded_random() -> Finding:
    def draw(seed: int) -> torch.Tensor:
        torch.manual_seed(seed)
        return torch.stack([torch.randn(4096, device=DEVICE).cpu() for _ in range(2)])

    first = draw(1)
    facts = {
        "a seed repeats its numbers": torch.equal(first, draw(1)),
        "another seed gives others": not torch.equal(first, draw(2)),
        "the generator advances": not torch.equal(first[0], first[1]),
        "the spread is 1": abs(float(first.std()) - 1) < 0.05,
    }
    broken = [fact for fact, holds in facts.items() if not holds]
    return not broken, f"{'Not true' if broken else 'True'}: {'; '.join(broken or facts)}."


def checkpoint_random() -> Finding:
    x = torch.ones(4096, device=DEVICE, requires_grad=True)
    with device_settings("strict", "highest"):
        dropped = checkpoint(functional.dropout, x, 0.5, use_reentrant=False)
        (gradient,) = torch.autograd.grad(dropped.sum(), x)
        others = int((dropped.detach().cpu() != gradient.cpu()).sum())
    return others == 0, f"The backward pass has another mask at {others} of {len(x)} values."


def autocast() -> Finding:
    x, w = _seeded(64, 64), _seeded(64, 64, seed=1)
    with (
        device_settings("strict", "highest"),
        torch.autocast(DEVICE, dtype=torch.bfloat16),
    ):
        output = x.to(DEVICE) @ w.to(DEVICE)
    error = relative_error(output, x.double() @ w.double())
    return (
        output.dtype == torch.bfloat16 and error < 2**-7,
        f"A product gives {output.dtype}, with error {error:.1e}.",
    )


def profiler() -> Finding:
    x = _seeded(64, 64).to(DEVICE)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as trace:
        (x @ x).cpu()
    names = {event.name for event in trace.events()}
    found = "aten::mm" in names
    return (
        found,
        f"The trace has {len(names)} kinds of event, {'with' if found else 'without'} aten::mm.",
    )


# src/protocol/probes.ts gives each its title.
PROBES: dict[str, Callable[[], Finding]] = {
    "views": views,
    "eager-modes": eager_modes,
    "precision-matmul": _precision_probe(_product, (128, 128)),
    "precision-convolution": _precision_probe(_convolution, (16, 16, 3, 3)),
    "precision-backward": _precision_probe(_product, (128, 128), backward=True),
    "compile-cache": compile_cache,
    "cache-reuse": cache_reuse,
    "seeded-random": seeded_random,
    "checkpoint-random": checkpoint_random,
    "autocast": autocast,
    "profiler": profiler,
    **ATTENTION_PROBES,
    **RANK_PROBES,
}


def run_probe(name: str) -> dict[str, Any]:
    passed, message = PROBES[name]()
    return {"passed": passed, "message": message}
