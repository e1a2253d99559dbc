"""Comparisons and roundings, whose whole result is held, or tipped."""

from typing import Any

import torch

from tpucheck_runner.reference.choices import Call, Choice, Decision, Tip, gap_between
from tpucheck_runner.reference.extremes import reach_with_pivots, reduced_dims, with_other_winners

COMPARISONS = frozenset({"gt", "ge", "lt", "le"})
ROUNDINGS = frozenset({"round", "floor", "ceil", "trunc", "sign"})


class Threshold(Decision):
    @staticmethod
    def operand_in(call: Call) -> torch.Tensor | None:
        compares = call.name in COMPARISONS
        if not (compares or call.name in ROUNDINGS or _casts_to_whole(call)):
            return None
        values: torch.Tensor = call.args[0]
        if call.op._schema.is_mutable or not values.numel() or not values.is_floating_point():
            return None
        return gap_between(values, call.args[1]) if compares else values

    def outcome_in(self, result: torch.Tensor) -> torch.Tensor:
        return result

    def held(self, choice: Choice) -> Any:
        assert choice.outcome is not None
        return choice.outcome.to(self.call.run().dtype, copy=True)

    def tipped(self, choice: Choice, tip: Tip) -> Any:
        assert choice.outcome is not None
        if dims := reduced_dims(self, choice):
            return with_other_winners(self, choice, dims, tip)
        call, reach = self.call, reach_with_pivots(self, choice)
        compares = call.name in COMPARISONS
        rest = (0,) if compares else call.args[1:]
        anew = choice.is_left_behind(self.operand, reach)
        operand = torch.where(anew, self.operand, choice.operand)
        least, most = _bounds(choice, compares)

        def outcome_at(values: torch.Tensor) -> Any:
            return call.op.overloadpacket(values.clamp(least, most), *rest, **call.kwargs)

        tipped = tip.across(operand, reach, lambda a, b: outcome_at(a) != outcome_at(b))
        settled = tip.settled(tipped, lambda: tip.shaken(operand, reach))
        return outcome_at(settled).to(call.run().dtype)


def _bounds(choice: Choice, compares: bool) -> tuple[float, float]:
    """What was clipped tips to the clip's edge and no further, or 255 could wrap round to 0."""
    least, most = float(choice.operand.min()), float(choice.operand.max())
    flat = choice.operand.new_empty(0)
    if choice.depth is not None and least < most:
        flat = choice.operand[choice.depth.isfinite()]
    # A ReLU may lie further back than the last clip.
    has_floor = least in flat or (least == 0 and not compares)
    return least if has_floor else -torch.inf, most if most in flat else torch.inf


def _casts_to_whole(call: Call) -> bool:
    target = call.kwargs.get("dtype") if call.name == "_to_copy" else None
    return target is not None and not target.is_floating_point and not target.is_complex
