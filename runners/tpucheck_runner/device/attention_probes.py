"""The cases that an attention kernel finds hard, and that few models' default inputs reach."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from tpucheck_runner.core import torchtpu
from tpucheck_runner.device.canary import relative_error
from tpucheck_runner.device.cell import device_settings

# Some thirty times what float32 leaves in attention and its gradients.
MOST_ERROR = 1e-5
# A multiple of no block, and a length that needs several blocks.
ODD, LONG = 45, 600

# The shape of the queries, that of the keys and values, and the further arguments.
Call = tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]


def _error(queries: tuple[int, ...], keys: tuple[int, ...], options: dict[str, Any]) -> float:
    """The largest, of the result and the three gradients."""

    def results(place: Callable[[torch.Tensor], torch.Tensor]) -> list[torch.Tensor]:
        generator = torch.Generator().manual_seed(0)
        *operands, gradient = (
            place(torch.randn(shape, generator=generator))
            for shape in (queries, keys, keys, queries)
        )
        placed: Any = {
            n: place(v) if isinstance(v, torch.Tensor) else v for n, v in options.items()
        }
        query, key, value = (operand.requires_grad_() for operand in operands)
        output = scaled_dot_product_attention(query, key, value, **placed)
        return [output.detach(), *torch.autograd.grad(output, operands, gradient)]

    with device_settings("strict", "highest", "math"):
        expected = results(lambda t: t.double() if t.is_floating_point() else t)
    with device_settings("strict", "highest"):
        pairs = zip(results(lambda t: t.to(torchtpu.DEVICE)), expected, strict=True)
        return float(torch.tensor([relative_error(*pair) for pair in pairs]).max())


def _probe(make_calls: Callable[[], dict[str, Call]]) -> Callable[[], tuple[bool, str]]:
    def probe() -> tuple[bool, str]:
        errors = {name: _error(*call) for name, call in make_calls().items()}
        listed = "; ".join(f"{name}: {error:.1e}" for name, error in errors.items())
        return all(
            error < MOST_ERROR for error in errors.values()
        ), f"The error at highest, {listed}."

    return probe


def _masked(mask: torch.Tensor) -> Call:
    shape = (2, 4, mask.shape[-1], 32)
    return shape, shape, {"attn_mask": mask}


def _kept_keys(length: int) -> torch.Tensor:
    return (torch.arange(length) < torch.tensor([[length], [length * 3 // 4]]))[:, None, None]


def _usual_calls() -> dict[str, Call]:
    kept = _kept_keys(ODD).expand(2, 1, ODD, ODD)
    distances = torch.arange(ODD)[:, None] - torch.arange(ODD)
    return {
        "causal with grouped heads": (
            (1, 4, LONG, 32),
            (1, 2, LONG, 32),
            {"is_causal": True, "enable_gqa": True},
        ),
        "padded on the right": _masked(kept.contiguous()),
        "causal and padded on the left": _masked(kept.flip(-1) & (distances >= 0)),
        "additive": _masked(-distances.abs().expand(2, 4, ODD, ODD) / 4),
    }


def _left_padded_additive() -> Call:
    allowed = _kept_keys(ODD).flip(-1) & torch.ones(ODD, ODD, dtype=torch.bool).tril()
    return _masked(torch.where(allowed, 0.0, torch.finfo(torch.float32).min))


ATTENTION_PROBES = {
    "attention": _probe(_usual_calls),
    "attention-key-padding": _probe(lambda: {"with that mask": _masked(_kept_keys(128))}),
    "attention-masked-row": _probe(lambda: {"padded on the left": _left_padded_additive()}),
    "attention-shared-keys": _probe(lambda: {"shared": ((2, 4, ODD, 32), (1, 4, ODD, 32), {})}),
}
