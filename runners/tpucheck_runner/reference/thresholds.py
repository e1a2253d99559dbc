"""Comparisons and roundings, whose whole result is held, or tipped."""

from typing import Any

import torch

from tpucheck_runner.reference.choices import Call, Choice, Decision, Tip, gap_between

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
        call, result, reach = self.call, self.call.run(), choice.reach()
        compares = call.name in COMPARISONS
        rest = (0,) if compares else call.args[1:]
        anew = choice.is_left_behind(self.operand, reach)
        reach = reach * (1 if tip.turn > 0 else -1)
        operand = torch.where(anew, self.operand, choice.operand)
        outcome = torch.where(anew, result, choice.outcome)
        # What a ReLU has clipped tips to zero, and no further.
        least = 0 if not compares and choice.operand.min() == 0 else -torch.inf

        def outcome_at(values: torch.Tensor) -> Any:
            return call.op.overloadpacket(values.clamp_min(least), *rest, **call.kwargs)

        one_way, other_way = outcome_at(operand - reach), outcome_at(operand + reach)
        tipped = torch.where(one_way != outcome, one_way, other_way)
        return tip.settled(tipped, lambda: outcome_at(tip.shaken(operand, reach))).to(result.dtype)


def _casts_to_whole(call: Call) -> bool:
    target = call.kwargs.get("dtype") if call.name == "_to_copy" else None
    return target is not None and not target.is_floating_point and not target.is_complex
