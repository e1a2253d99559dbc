"""Comparisons with one of the values themselves: the largest, the least, or the k-th largest."""

import torch

from tpucheck_runner.reference.choices import Choice, Decision, Tip
from tpucheck_runner.reference.noise import uniform


def reduced_dims(decision: Decision, choice: Choice) -> list[int]:
    """Those over which one side is the other's extreme, if the result tells which values won."""
    gaps, outcome, dims = choice.operand, choice.outcome, _spread_dims(decision)
    if outcome is None or not dims or not ((gaps <= 0).all() or (gaps >= 0).all()):
        return []
    won = gaps == 0
    if choice.depth is not None and choice.depth[won].isfinite().any():
        # These are equal through a clip, as in `x.relu() > zero`, and their depth says more.
        return []
    return dims if won.any(dims).all() and (won.equal(outcome) or won.equal(~outcome)) else []


def reach_with_pivots(decision: Decision, choice: Choice) -> torch.Tensor:
    """The value that a threshold was taken from never moves against it, but may be overtaken."""
    reach = choice.reach()
    if not (dims := _spread_dims(decision)):
        return reach
    pivots = (choice.operand == 0) & (reach == 0)
    has_rival = (choice.operand.abs() < reach).any(dims, keepdim=True)
    is_alone = pivots.sum(dims, keepdim=True) == 1
    return torch.where(pivots & is_alone & has_rival, reach.amax(dims, keepdim=True), reach)


def with_other_winners(
    decision: Decision, choice: Choice, dims: list[int], tip: Tip
) -> torch.Tensor:
    """The near values win in place of the first winner, or beside it, as in an exact tie."""
    assert choice.outcome is not None
    reach, won = choice.reach(), choice.operand == 0
    # A winner's gap is zero in every run, so its own noise shows nothing.
    near = choice.operand.abs() < reach.amax(dims, keepdim=True)
    if tip.generator is not None:
        near = near & (uniform(won.shape, tip.generator) < 0.5)
    elif tip.turn > 0:
        places = torch.arange(won.numel(), 0, -1).view(won.shape) * won
        is_first = places == places.amax(dims, keepdim=True)
        # Later turns leave the first alone, so that those that drew with it may lose too.
        near = near & (~is_first if tip.turn == 1 else is_first)
    flipped = (near ^ won) & near.any(dims, keepdim=True)
    anew = choice.is_left_behind(decision.operand, reach).any(dims, keepdim=True)
    return torch.where(anew, decision.call.run(), choice.outcome ^ flipped)


def _spread_dims(decision: Decision) -> list[int]:
    """Those over which the smaller side of a comparison is broadcast."""
    sides = [side for side in decision.call.args if isinstance(side, torch.Tensor)]
    if len(sides) < 2:
        return []
    sizes, smaller = decision.operand.shape, min(sides, key=torch.Tensor.numel)
    shape = [1] * (len(sizes) - smaller.ndim) + list(smaller.shape)
    return [dim for dim, size in enumerate(shape) if size < sizes[dim]]
