"""Tests of equality that rounding can tip: with an extreme such as `x.amax()`, a pool or a clip.

Other values are equal by construction or not at all, so those tests are left alone.
"""

from typing import Any

import torch

from tpucheck_runner.core.dispatch import is_backward
from tpucheck_runner.reference.choices import Call, Choice, Decision, Tip, gap_between
from tpucheck_runner.reference.extremes import reduced_dims, with_other_winners


class Equality(Decision):
    @staticmethod
    def operand_in(call: Call) -> torch.Tensor | None:
        if call.name not in ("eq", "ne") or call.op._schema.is_mutable or is_backward():
            return None
        a, b = call.args
        if isinstance(b, torch.Tensor) and not b.is_floating_point():
            return None
        is_dense = a.layout == torch.strided and not a.is_nested
        return gap_between(a, b) if is_dense and a.is_floating_point() and a.itemsize > 1 else None

    def outcome_in(self, result: torch.Tensor) -> torch.Tensor:
        return result

    def held(self, choice: Choice) -> Any:
        assert choice.outcome is not None
        may_tip = choice.depth is not None or reduced_dims(self, choice)
        return choice.outcome.clone() if may_tip else self.call.run()

    def tipped(self, choice: Choice, tip: Tip) -> Any:
        assert choice.outcome is not None
        if dims := reduced_dims(self, choice):
            return with_other_winners(self, choice, dims, tip)
        if choice.depth is None:
            return self.call.run()
        reach = choice.reach()
        near = choice.operand.abs() < reach
        flipped = tip.settled(near, lambda: torch.zeros_like(near))
        anew = choice.is_left_behind(self.operand, reach)
        return torch.where(anew, self.call.run(), choice.outcome ^ flipped)
