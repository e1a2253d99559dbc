"""Runs a model in its own dtypes, with each inexact result rounded up or down by another rule."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tpucheck_runner.core.dispatch import tensors_in
from tpucheck_runner.core.placement import WIDEST, Placement
from tpucheck_runner.inputs.problems import is_out_of_memory
from tpucheck_runner.reference.arithmetic import Arithmetic
from tpucheck_runner.reference.decisions import Decider, makes_choice
from tpucheck_runner.reference.float64 import float64_by_default
from tpucheck_runner.reference.noise import uniform

# Takes the nearest value of the dtype, and the one on the other side of the exact result.
Rule = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

_LEFT_ALONE = frozenset({torch.Tag.nondeterministic_seeded, torch.Tag.inplace_view})


def the_other_way(nearest: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return other


def at_random(seed: int) -> Rule:
    generator = torch.Generator().manual_seed(seed)
    return lambda nearest, other: nearest.where(uniform(other.shape, generator) < 0.5, other)


class OtherRounding(Arithmetic):
    def __init__(self, decider: Decider, rule: Rule) -> None:
        super().__init__(decider)
        self._rule = rule

    def _run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        computes = op.namespace == "aten" and not op.is_view and _LEFT_ALONE.isdisjoint(op.tags)
        # First, since the operator may write into its arguments.
        rounds = computes and not makes_choice(op, args, kwargs)
        exact = _in_float64(op, args, kwargs) if rounds else []
        result = super()._run(op, args, kwargs)
        for own, wide in zip(tensors_in(result), exact, strict=False):
            is_dense = own.layout == torch.strided and not own.is_nested
            if is_dense and own.dtype in WIDEST and own.shape == wide.shape:
                _round_into(own, wide, self._rule)
        return result


def _in_float64(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """Shows what an operator loses within itself. Empty where it has no such kernel."""

    def widened(value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return WIDEST.get(value, value)
        return Placement(bits=64).copy_of(value) if isinstance(value, torch.Tensor) else value

    try:
        args, kwargs = pytree.tree_map(widened, (args, kwargs))
        with float64_by_default():
            return tensors_in(op(*args, **kwargs))
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        return []


def _round_into(own: torch.Tensor, wide: torch.Tensor, rule: Rule) -> None:
    """What overflows or underflows does so on any device, and stays."""
    if own.is_complex():
        own, wide = torch.view_as_real(own), torch.view_as_real(wide)
    nearest = wide.to(own.dtype)
    towards = torch.where(nearest == 0, 0, wide - nearest).sign().to(own.dtype) * torch.inf
    other = torch.where(towards.isnan(), nearest, nearest.nextafter(towards))
    is_finite = own.isfinite() & nearest.isfinite() & other.isfinite()
    rounded = rule(nearest, other).where(is_finite, own)
    if not torch.equal(own, rounded):
        own.copy_(rounded)
