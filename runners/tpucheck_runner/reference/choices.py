"""What is recorded of a choice, how it may be tipped, and what each kind of choice must answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from tpucheck_runner.reference.noise import uniform

# A choice is a near tie within this many standard deviations of its operand's noise.
NEAR_TIE_SIGMAS = 6.0

# The reach is walked in this many strides. Edges closer than one are crossed together.
STRIDES = 8

Args = tuple[Any, ...]
# Whether an edge lies between two operands, at each element.
Apart = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass
class Choice:
    operand: torch.Tensor
    outcome: torch.Tensor | None
    # Where a clip or a max pool has left the operand flat: how far it is from not being so.
    depth: torch.Tensor | None
    is_bfloat16: bool
    # Each element's largest distance from `operand` over the yardsticks of one precision.
    noise: torch.Tensor | None = None
    # Its distance in float64. Yardsticks round alike between their products, and a device need not.
    rounding: torch.Tensor | None = None
    # The elements that products feed, where a yardstick's noise may not show them all.
    fed: torch.Tensor | None = None
    # The operand in one shaken run, kept until the other is compared with it.
    shaken: torch.Tensor | None = None
    kinked: bool = False

    def feed_by_rounding(self) -> None:
        """For a phase, which a Fourier transform feeds. Position tables must stay as they are."""
        if self.rounding is not None and (rounded := self.rounding > 0).any():
            self.fed = rounded if self.fed is None else self.fed | rounded

    def reach(self) -> torch.Tensor:
        """Zero where no product feeds an element, as in position tables, which must not tip."""
        if self.noise is None:
            return torch.zeros_like(self.operand)
        noise = self.noise
        is_fed = noise > 0 if self.fed is None else self.fed | (noise > 0)
        if self.rounding is not None:
            noise = torch.where(is_fed, torch.maximum(noise, self.rounding), 0)
        typical = (noise if self.depth is None else noise[is_fed]).square().mean().sqrt()
        if self.depth is not None:
            is_fed |= self.depth < NEAR_TIE_SIGMAS * typical
        if self.is_bfloat16:
            # That a value kept its place in a few yardsticks is luck. Any may move by one step.
            noise = torch.maximum(noise, _bfloat16_step(self.operand))
        return NEAR_TIE_SIGMAS * torch.maximum(noise / 2, typical) * is_fed

    def is_left_behind(self, operand: torch.Tensor, reach: torch.Tensor) -> torch.Tensor:
        """Where a choice that was tipped before has made the record meaningless."""
        return (operand - self.operand).abs() > reach


def _bfloat16_step(values: torch.Tensor) -> torch.Tensor:
    narrow = values.bfloat16()
    return (narrow - narrow.nextafter(torch.zeros_like(narrow))).abs().nan_to_num(0, 0, 0)


Choices = dict[tuple[str, int], Choice]


@dataclass(frozen=True)
class Tip:
    """Moves every near tie on by `turn` candidates, or with a generator settles each at random."""

    turn: int = 1
    generator: torch.Generator | None = None

    def across(self, values: torch.Tensor, reach: torch.Tensor, apart: Apart) -> torch.Tensor:
        """Values past the `turn` nearest edges within reach, on the side that has any."""
        reach = reach if self.turn > 0 else -reach
        reach = torch.where(apart(values, values - reach), -reach, reach)
        if not apart(values, values + reach).any():
            return values
        # Runs at random go all the way, so that they show an edge that no turn reaches.
        most = abs(self.turn) if self.generator is None else STRIDES
        reached, crossed = values, torch.zeros_like(values, dtype=torch.int8)
        for stride in range(1, STRIDES + 1):
            further = values + reach * (stride / STRIDES)
            crosses = apart(reached, further) & (crossed < most)
            reached, crossed = torch.where(crosses, further, reached), crossed + crosses
        return reached

    def shaken(self, values: torch.Tensor, reach: torch.Tensor) -> torch.Tensor:
        return values + reach * (2 * uniform(values.shape, self.generator) - 1)

    def settled(self, tipped: torch.Tensor, shaken: Callable[[], torch.Tensor]) -> torch.Tensor:
        if self.generator is None:
            return tipped
        at_random = shaken()
        return torch.where(uniform(at_random.shape, self.generator) < 0.5, tipped, at_random)


@dataclass(frozen=True)
class Call:
    op: Any
    name: str
    args: Args
    kwargs: dict[str, Any]
    training: bool

    def run(self) -> Any:
        return self.op(*self.args, **self.kwargs)

    def run_with(self, position: int, operand: torch.Tensor) -> Any:
        return self.op(*self.args_with(position, operand), **self.kwargs)

    def args_with(self, position: int, operand: torch.Tensor) -> Args:
        return (*self.args[:position], operand, *self.args[position + 1 :])


@dataclass(frozen=True)
class Decision(ABC):
    """A call that makes a choice. Each kind of choice is a subclass."""

    call: Call
    operand: torch.Tensor

    @staticmethod
    @abstractmethod
    def operand_in(call: Call) -> torch.Tensor | None:
        """None unless the call makes a choice of this kind."""

    def outcome_in(self, result: Any) -> torch.Tensor | None:
        """The discrete part of the result, if it has one."""
        return None

    @abstractmethod
    def held(self, choice: Choice) -> Any:
        """The result, with the choice made as it was recorded."""

    def held_in_float64(self, choice: Choice) -> Any:
        return self.held(choice)

    @abstractmethod
    def tipped(self, choice: Choice, tip: Tip) -> Any:
        """The result, with the near ties settled another way."""


def gap_between(a: torch.Tensor, b: Any) -> torch.Tensor:
    """Floats may be compared with booleans, which `-` refuses."""
    return a.add(b, alpha=-1)


def any_may_tip(choices: Choices) -> bool:
    return any(choice.noise is not None or name == "topk" for (name, _), choice in choices.items())


def relative_roundings(choices: Choices) -> list[float]:
    def relative(choice: Choice) -> float:
        if choice.rounding is None or not choice.rounding.any():
            return 0
        return float(choice.rounding.double().norm() / choice.operand[choice.rounding > 0].norm())

    return [relative(choice) for choice in choices.values()]


def forget_rounding(choices: Choices) -> None:
    for choice in choices.values():
        choice.rounding = None


def has_kinks(choices: Choices) -> bool:
    """Whether the last run that tipped choices found a kink near enough to tip."""
    return any(choice.kinked for choice in choices.values())
