"""Operators whose result jumps where an operand crosses some edge, as a remainder's does.

Their results may be continuous between the edges, so it is the operand that is held, or tipped.
"""

from collections.abc import Callable
from typing import Any

import torch

from tpucheck_runner.reference.choices import Call, Choice, Decision, Tip
from tpucheck_runner.reference.thresholds import COMPARISONS, ROUNDINGS

aten = torch.ops.aten

# Takes the operator's arguments. Gives a value that changes only at an edge.
Side = Callable[..., torch.Tensor]

# Constant between their edges. A comparison or a rounding comes here when it is in place.
_STEPS = (
    *("bucketize", "searchsorted", "floor_divide", "div", "sgn", "signbit", "heaviside"),
    *ROUNDINGS,
    *COMPARISONS,
)
_SIDES: dict[str, Side] = {
    **{name: getattr(aten, name) for name in _STEPS},
    "_to_copy": lambda *args, **kwargs: aten._to_copy(*args, **kwargs).float(),
    "frac": torch.trunc,
    "remainder": torch.floor_divide,
    "fmod": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "threshold": lambda a, edge, _: a > edge,
    "hardshrink": lambda a, edge=0.5: a.sign() * (a.abs() > edge),
    "atan2": lambda y, x: y.signbit() & (x < 0),
}


class Jump(Decision):
    @staticmethod
    def operand_in(call: Call) -> torch.Tensor | None:
        if _name(call) not in _SIDES or "out" in call.kwargs or _is_smooth(call):
            return None
        operand = call.args[_position(call)]
        is_dense = isinstance(operand, torch.Tensor) and operand.layout == torch.strided
        return (
            operand if is_dense and operand.is_floating_point() and operand.itemsize > 1 else None
        )

    def outcome_in(self, result: torch.Tensor) -> torch.Tensor | None:
        return result if _name(self.call) in _STEPS else None

    def held(self, choice: Choice) -> Any:
        return self._kept_beside(choice.operand)

    def held_in_float64(self, choice: Choice) -> Any:
        if choice.outcome is not None:
            # In float64 the edges move too.
            return self.call.run().copy_(choice.outcome)
        if self.call.name == "atan2":
            choice.feed_by_rounding()
        return self.held(choice)

    def tipped(self, choice: Choice, tip: Tip) -> Any:
        reach = choice.reach()
        anew = choice.is_left_behind(self.operand, reach)
        values = torch.where(anew, self.operand, choice.operand)
        tipped = tip.across(values, reach, self._apart)
        return self._kept_beside(tip.settled(tipped, lambda: tip.shaken(values, reach)))

    def _kept_beside(self, target: torch.Tensor) -> Any:
        """The result, with the operand put at `target` wherever an edge lies between the two."""
        target = target.to(self.operand.dtype)
        operand = torch.where(self._apart(self.operand, target), target, self.operand)
        if self.call.op._schema.is_mutable:
            operand = self.operand.copy_(operand)
        return self.call.run_with(_position(self.call), operand)

    def _apart(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        # Another argument may be the larger one.
        differs = (self._side(a) != self._side(b)).sum_to_size(a.shape).bool()
        return differs & a.isfinite() & b.isfinite()

    def _side(self, values: torch.Tensor) -> torch.Tensor:
        args = self.call.args_with(_position(self.call), values.to(self.operand.dtype))
        return _SIDES[_name(self.call)](*args, **self.call.kwargs)


def _name(call: Call) -> str:
    return call.name.removesuffix("_")


def _position(call: Call) -> int:
    return int(call.name == "searchsorted")


def _is_smooth(call: Call) -> bool:
    if call.name == "_to_copy":
        # Rounding to a wider float than these is noise like any other.
        dtype = call.kwargs.get("dtype")
        return dtype is None or not dtype.is_floating_point or dtype.itemsize > 1
    return _name(call) == "div" and not call.kwargs.get("rounding_mode")
