"""Choices that rounding can tip: a router's top experts, an argmax, a threshold.

One tipped choice changes an output far more than rounding does, and does so at random. So the
float32 run's choices are recorded, the reference and the yardsticks are held to them, and further
runs tip the choices that are close enough to go another way. What a tipped choice moves further
than rounding could is decided anew, as a later router's choice would be.
"""

from collections import Counter
from typing import Any, Literal

import torch

from tpucheck_runner.reference.choices import Args, Call, Choice, Choices, Decision, Tip
from tpucheck_runner.reference.clips import LastClip
from tpucheck_runner.reference.equalities import Equality
from tpucheck_runner.reference.jumps import Jump
from tpucheck_runner.reference.kinks import Kink
from tpucheck_runner.reference.peaks import LastPool
from tpucheck_runner.reference.rankings import Ranking
from tpucheck_runner.reference.thresholds import Threshold

# The first that knows a call takes it.
_KINDS: tuple[type[Decision], ...] = (Ranking, Threshold, Equality, Kink, Jump)

# `measure` holds the choices and notes their noise. `widen` adds to noise already noted.
# `exact` holds them in float64, and notes how far the recorded run was off.
# `mark` notes only which elements have moved at all since `shake`.
Policy = Literal["record", "hold", "exact", "measure", "shake", "mark", "widen"]


class Decider:
    def __init__(self, choices: Choices, policy: Policy | Tip, training: bool) -> None:
        self._choices = choices
        self._policy = policy
        self._training = training
        self._seen: Counter[str] = Counter()
        self._last_clip, self._last_pool = LastClip(), LastPool()

    def run(self, op: Any, args: Args, kwargs: dict[str, Any]) -> Any:
        call = Call(op, op.overloadpacket.__name__, args, kwargs, self._training)
        if (decision := _decision_in(call)) is None:
            return self._remembered(call) if self._policy == "record" else call.run()
        self._seen[call.name] += 1
        key = (call.name, self._seen[call.name])
        if self._policy == "record":
            result, self._choices[key] = self._recorded(decision)
            return result
        choice = self._choices.get(key)
        if choice is None or choice.operand.shape != decision.operand.shape:
            return call.run()
        if isinstance(self._policy, Tip):
            return decision.tipped(choice, self._policy)
        if self._policy == "shake":
            choice.shaken = decision.operand.clone()
        elif self._policy == "mark":
            _note_fed(choice, decision.operand)
        elif self._policy != "hold":
            self._note_noise(choice, decision.operand)
        if self._policy == "exact":
            return decision.held_in_float64(choice)
        return decision.held(choice)

    def _recorded(self, decision: Decision) -> tuple[Any, Choice]:
        # Kept exactly, since what a record lost would later pass for noise.
        operand = decision.operand
        is_narrow = operand.is_floating_point() and operand.dtype != torch.float64
        kept = operand.to(torch.float32 if is_narrow else torch.float64, copy=True)
        if (depth := self._last_pool.depth_in(kept)) is None:
            depth = self._last_clip.depth_in(kept)
        result = self._remembered(decision.call)
        outcome = decision.outcome_in(result)
        outcome = None if outcome is None else outcome.clone()
        return result, Choice(kept, outcome, depth, operand.dtype == torch.bfloat16)

    def _remembered(self, call: Call) -> Any:
        result = self._last_clip.run(call)
        self._last_pool.note(call, result)
        return result

    def _note_noise(self, choice: Choice, operand: torch.Tensor) -> None:
        distance = _finite_distance(operand, choice.operand)
        if self._policy == "exact":
            choice.rounding = distance.bfloat16().nan_to_num(0, 0, 0)
        elif self._policy == "measure":
            choice.noise = distance if distance.any() or choice.fed is not None else None
        elif choice.noise is not None:
            choice.noise = torch.maximum(choice.noise, distance)


def _finite_distance(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a - b).abs().nan_to_num(0, 0, 0)


def _note_fed(choice: Choice, operand: torch.Tensor) -> None:
    if choice.shaken is not None:
        moved = _finite_distance(operand, choice.shaken) > 0
        choice.fed, choice.shaken = moved if moved.any() else None, None


def makes_choice(op: Any, args: Args, kwargs: dict[str, Any]) -> bool:
    return _decision_in(Call(op, op.overloadpacket.__name__, args, kwargs, False)) is not None


def _decision_in(call: Call) -> Decision | None:
    for kind in _KINDS:
        if (operand := kind.operand_in(call)) is not None:
            return kind(call, operand)
    return None
