"""Tests of equality that rounding can tip: with an extreme, as in `x == x.amax()`, or with a clip.

Other values are equal by construction or not at all, so those tests are left alone.
"""

from typing import Any

import torch

from tpucheck_runner.core.dispatch import is_backward
from tpucheck_runner.reference.choices import Call, Choice, Decision, Tip, gap_between
from tpucheck_runner.reference.noise import uniform


class Equality(Decision):
    @staticmethod
    def operand_in(call: Call) -> torch.Tensor | None:
        if call.name not in ("eq", "ne") or call.op._schema.is_mutable or is_backward():
            return None
        a, b = call.args
        if isinstance(b, torch.Tensor) and (a.numel() == b.numel() or not b.is_floating_point()):
            return None
        is_dense = a.layout == torch.strided and not a.is_nested
        return gap_between(a, b) if is_dense and a.is_floating_point() and a.itemsize > 1 else None

    def outcome_in(self, result: torch.Tensor) -> torch.Tensor:
        return result

    def held(self, choice: Choice) -> Any:
        assert choice.outcome is not None
        may_tip = choice.depth is not None or self._reduced(choice)
        return choice.outcome.clone() if may_tip else self.call.run()

    def tipped(self, choice: Choice, tip: Tip) -> Any:
        assert choice.outcome is not None
        reach = choice.reach()
        anew = choice.is_left_behind(self.operand, reach)
        if dims := self._reduced(choice):
            # A winner's gap is zero in every run, so its own noise shows nothing.
            near = choice.operand.abs() < reach.amax(dims, keepdim=True)
            flipped = _changes_of_winner(choice.operand == 0, near, dims, tip)
            anew = anew.any(dims, keepdim=True)
        elif choice.depth is not None:
            near = choice.operand.abs() < reach
            flipped = tip.settled(near, lambda: torch.zeros_like(near))
        else:
            return self.call.run()
        return torch.where(anew, self.call.run(), choice.outcome ^ flipped)

    def _reduced(self, choice: Choice) -> list[int]:
        """The dimensions over which one side is the other's largest or smallest value, if it is."""
        gaps = choice.operand
        sides = [side for side in self.call.args if isinstance(side, torch.Tensor)]
        if len(sides) < 2 or not ((gaps <= 0).all() or (gaps >= 0).all()):
            return []
        extreme = min(sides, key=torch.Tensor.numel)
        shape = [1] * (gaps.ndim - extreme.ndim) + list(extreme.shape)
        dims = [dim for dim, size in enumerate(shape) if size < gaps.shape[dim]]
        return dims if dims and (gaps == 0).any(dims).all() else []


def _changes_of_winner(
    won: torch.Tensor, near: torch.Tensor, dims: list[int], tip: Tip
) -> torch.Tensor:
    """The near values win in place of the first winner, or beside it, as in an exact tie."""
    if tip.generator is not None:
        near = near & (uniform(won.shape, tip.generator) < 0.5)
    elif tip.turn > 0:
        places = torch.arange(won.numel(), 0, -1).view(won.shape) * won
        near = near & (places != places.amax(dims, keepdim=True))
    return (near ^ won) & near.any(dims, keepdim=True)
