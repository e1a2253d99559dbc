"""Operators that choose by order, such as a router's `topk`. Their indices are held, or tipped."""

from typing import Any

import torch

from tpucheck_runner.core.dispatch import named_arguments
from tpucheck_runner.reference.choices import Call, Choice, Decision, Tip
from tpucheck_runner.reference.noise import uniform

_RANKINGS = frozenset({"topk", "sort", "argmax", "argmin", "max", "min"})


class Ranking(Decision):
    @staticmethod
    def operand_in(call: Call) -> torch.Tensor | None:
        if call.name not in _RANKINGS or call.op._schema.is_mutable:
            return None
        if call.name in ("max", "min") and call.op._overloadname != "dim":
            return None
        scores: torch.Tensor = call.args[0]
        may_tie = call.name == "topk" or scores.is_floating_point()
        return scores if may_tie and scores.numel() > 1 else None

    def outcome_in(self, result: Any) -> torch.Tensor:
        indices: torch.Tensor = result[1] if isinstance(result, tuple) else result
        return indices

    def held(self, choice: Choice) -> Any:
        assert choice.outcome is not None
        return self._result(choice.outcome.clone())

    def tipped(self, choice: Choice, tip: Tip) -> Any:
        assert choice.outcome is not None
        name, given, reach = self.call.name, self._given(), choice.reach()
        dim = given["dim"] or 0
        moved = choice.is_left_behind(self.operand, reach)
        scores, recorded, reach, moved = (
            each.flatten() if given["dim"] is None else each
            for each in (self.operand, choice.operand, reach, moved)
        )
        scores = torch.where(moved.any(dim, keepdim=True), scores, recorded)
        descending = given.get("largest", given.get("descending", "max" in name))
        order = _reorder_near_ties(scores, reach, dim, descending, name == "topk", tip)
        count = given.get("k", scores.shape[dim] if name == "sort" else 1)
        return self._result(order.narrow(dim, 0, count).contiguous().reshape(choice.outcome.shape))

    def _result(self, indices: torch.Tensor) -> Any:
        if self.call.name.startswith("arg"):
            return indices
        dim = self._given()["dim"]
        along = indices if indices.dim() == self.operand.dim() else indices.unsqueeze(dim)
        return self.operand.gather(dim, along).reshape(indices.shape), indices

    def _given(self) -> dict[str, Any]:
        return named_arguments(self.call.op, self.call.args, self.call.kwargs)


def _spread(tied: torch.Tensor, through: torch.Tensor) -> torch.Tensor:
    """A value that joins or leaves equal ones, as clipped values are, can displace any of them."""
    joined = tied | through
    run = (~joined).cumsum(-1)
    ties_in_run = run.new_zeros((*run.shape[:-1], run.shape[-1] + 1)).scatter_add_(
        -1, run, tied.long()
    )
    return joined & (ties_in_run.gather(-1, run) > 0)


def _reorder_near_ties(
    scores: torch.Tensor,
    reach: torch.Tensor,
    dim: int,
    descending: bool,
    exact_ties: bool,
    tip: Tip,
) -> torch.Tensor:
    """The sorted order, with each run of near ties moved round, or shuffled."""
    values, order = scores.movedim(dim, -1).sort(dim=-1, descending=descending, stable=True)
    reach = reach.movedim(dim, -1).gather(-1, order)
    between = torch.maximum(reach[..., 1:], reach[..., :-1])
    tied = (values.diff().abs() <= between) & (between > 0)
    # PyTorch leaves the order of equal values open for topk, and fixes it for the others.
    equal = values[..., 1:] == values[..., :-1]
    tied = tied | equal if exact_ties else _spread(tied, through=equal)
    edge = tied.new_zeros((*tied.shape[:-1], 1))
    place = torch.arange(values.shape[-1]).expand_as(order)
    run_start = torch.where(torch.cat([edge, tied], -1), 0, place).cummax(-1).values
    ends = torch.where(torch.cat([tied, edge], -1), values.shape[-1], place)
    run_length = ends.flip(-1).cummin(-1).values.flip(-1) - run_start + 1
    if tip.generator is None:
        source = run_start + (place - run_start + tip.turn) % run_length
    else:
        # Equal values change places at random, and others as far as their reach lets them.
        source = uniform(order.shape, tip.generator).argsort(-1)
        shaken = tip.shaken(values, reach).gather(-1, source)
        source = source.gather(-1, shaken.argsort(dim=-1, descending=descending, stable=True))
        source = source.gather(-1, run_start.gather(-1, source).argsort(dim=-1, stable=True))
    return order.gather(-1, source).movedim(-1, dim)
