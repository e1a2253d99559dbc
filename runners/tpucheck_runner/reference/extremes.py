"""Comparisons with the largest or smallest value, as in `x == x.amax()` or `x < x.amax()`."""

import torch

from tpucheck_runner.reference.choices import Choice, Decision, Tip
from tpucheck_runner.reference.noise import uniform


def reduced_dims(decision: Decision, choice: Choice) -> list[int]:
    """Those over which one side is the other's extreme, if the result tells which values won."""
    gaps, outcome = choice.operand, choice.outcome
    sides = [side for side in decision.call.args if isinstance(side, torch.Tensor)]
    if outcome is None or len(sides) < 2 or not ((gaps <= 0).all() or (gaps >= 0).all()):
        return []
    extreme = min(sides, key=torch.Tensor.numel)
    shape = [1] * (gaps.ndim - extreme.ndim) + list(extreme.shape)
    dims = [dim for dim, size in enumerate(shape) if size < gaps.shape[dim]]
    won = gaps == 0
    if choice.depth is not None and choice.depth[won].isfinite().any():
        # These are equal through a clip, as in `x.relu() > zero`, and their depth says more.
        return []
    tells_winners = won.equal(outcome) or won.equal(~outcome)
    return dims if dims and tells_winners and won.any(dims).all() else []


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
        near = near & (places != places.amax(dims, keepdim=True))
    flipped = (near ^ won) & near.any(dims, keepdim=True)
    anew = choice.is_left_behind(decision.operand, reach).any(dims, keepdim=True)
    return torch.where(anew, decision.call.run(), choice.outcome ^ flipped)
