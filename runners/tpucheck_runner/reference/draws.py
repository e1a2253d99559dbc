"""Random numbers. Every device has its own generator, so the CPU is given the device's draws."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch

from tpucheck_runner.core.dispatch import OperatorWatch, tensors_in
from tpucheck_runner.core.subject import ProblemError
from tpucheck_runner.core.tensors import Outputs, as_host_tensor
from tpucheck_runner.reference.attention_dropout import arguments_with_dropout, dropout_mask

_INDEPENDENT = frozenset(
    {"rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"}
    | {"uniform", "exponential", "geometric", "cauchy", "log_normal", "random", "native_dropout"}
)
# Their tensor arguments shape the draw, so a draw serves only where those are the same.
_CONDITIONAL = frozenset(
    {"normal", "bernoulli", "multinomial", "poisson", "binomial"}
    | {"_standard_gamma", "_sample_dirichlet"}
)
# The chance that two samples of one distribution are told apart, and a gap that narrow floats give.
FALSE_ALARM_CHANCE, SMALLEST_GAP = 1e-9, 0.02
SMALLEST_RATE_GAP = 2**-7


def _name(op: Any) -> str:
    return str(op.overloadpacket.__name__).rstrip("_")


def _conditions(op: Any, args: tuple[Any, ...]) -> list[torch.Tensor]:
    if _name(op) in _INDEPENDENT:
        return []
    return [as_host_tensor(t) for t in tensors_in(args[1:] if op._schema.is_mutable else args)]


class Recorder(OperatorWatch):
    """Keeps each draw by its number, and what it was conditioned on as `number.position`."""

    def __init__(self) -> None:
        super().__init__()
        self.draws: Outputs = {}
        self.count = 0

    def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if given := arguments_with_dropout(op, args, kwargs):
            if (mask := dropout_mask(op, given)) is not None:
                self.draws[str(self.count)] = mask
            self.count += 1
        if _name(op) not in _INDEPENDENT | _CONDITIONAL:
            return op(*args, **kwargs)
        self.draws |= {f"{self.count}.{i}": t for i, t in enumerate(_conditions(op, args))}
        result = op(*args, **kwargs)
        # The CPU's dropout draws only the mask.
        self.draws[str(self.count)] = as_host_tensor(tensors_in(result)[-1])
        self.count += 1
        return result


def draws_any(run: Callable[[OperatorWatch], object]) -> bool:
    """Whether a run on the CPU, inside the watch that it is given, takes random numbers."""

    class Detector(OperatorWatch):
        found = False

        def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if torch.Tag.nondeterministic_seeded not in op.tags:
                return op(*args, **kwargs)
            generator = torch.get_rng_state()
            result = op(*args, **kwargs)
            self.found |= "generator" in kwargs or not torch.equal(generator, torch.get_rng_state())
            return result

    run(detector := Detector())
    return detector.found


class Replay(OperatorWatch):
    def __init__(self, draws: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self._draws = draws
        self._count = 0
        self._skewed: list[str] = []
        # By the chance of a one, as of keeping a value in dropout: the ones drawn, and all draws.
        self._ones: defaultdict[float, float] = defaultdict(float)
        self._coins: Counter[float] = Counter()

    def implausible(self) -> list[str]:
        """Operators whose draws on the device cannot come from the right distribution."""
        are_fair = all(_is_fair(p, self._ones[p], count) for p, count in self._coins.items())
        return self._skewed if are_fair else [*self._skewed, "aten::bernoulli_"]

    def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs)
        generator, conditions = torch.get_rng_state(), _conditions(op, args)
        result = op(*args, **kwargs)
        if _name(op) not in _INDEPENDENT | _CONDITIONAL:
            if not torch.equal(generator, torch.get_rng_state()):
                raise _impossible(op, "it draws inside a larger operator")
            return result
        number, self._count = self._count, self._count + 1
        drawn = self._draws.get(str(number))
        if drawn is None or not isinstance(result, torch.Tensor) or drawn.shape != result.shape:
            raise _impossible(op, "the device draws in another way")
        for position, given in enumerate(conditions):
            there = self._draws.get(f"{number}.{position}")
            if there is None or not _alike(given, there):
                raise _impossible(op, "what it draws depends on rounded values")
        if not _could_be(op, drawn, result):
            self._skewed.append(op._schema.name)
        if _name(op) == "bernoulli" and isinstance(args[-1], float) and drawn.numel():
            self._ones[args[-1]] += float(drawn.count_nonzero())
            self._coins[args[-1]] += drawn.numel()
        return result.copy_(drawn)


def _impossible(op: Any, cause: str) -> ProblemError:
    message = f"The reference cannot be given the device's numbers from {op._schema.name}: {cause}."
    return ProblemError("unstable-reference", message)


def _alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.shape == b.shape and a.double().allclose(b.double(), rtol=1e-5, atol=0)


def _is_fair(chance: float, ones: float, count: int) -> bool:
    """Bernstein's bound, over every mask of one rate, where each alone may be too small to tell."""
    odds = -math.log(FALSE_ALARM_CHANCE / 2) / count
    allowed = math.sqrt(2 * chance * (1 - chance) * odds) + 2 * odds / 3
    return abs(ones / count - chance) <= max(allowed, SMALLEST_RATE_GAP)


def _could_be(op: Any, drawn: torch.Tensor, honest: torch.Tensor) -> bool:
    """Kolmogorov and Smirnov's test, between the device's draw and the CPU's own."""
    if not drawn.numel():
        return True
    a, b = (
        (torch.view_as_real(t) if t.is_complex() else t).double().flatten().sort().values
        for t in (drawn, honest)
    )
    if _name(op) == "randperm":
        return torch.equal(a, b)
    points = torch.cat([a, b])
    below = [torch.searchsorted(sample, points, right=True) for sample in (a, b)]
    gap = float((below[0] - below[1]).abs().max()) / len(a)
    allowed = max(SMALLEST_GAP, math.sqrt(-math.log(FALSE_ALARM_CHANCE / 2) / len(a)))
    return gap <= allowed and bool(a.isfinite().all() or not b.isfinite().all())
