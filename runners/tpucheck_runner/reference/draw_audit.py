"""The reference takes the device's random numbers on trust, so these are judged by themselves."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import torch

# The chance that two samples of one distribution are told apart, and a gap that narrow floats give.
FALSE_ALARM_CHANCE, SMALLEST_GAP = 1e-9, 0.02
SMALLEST_RATE_GAP = 2**-7
# Where two honest draws differ in this many values, two others are never the same by chance.
CLEARLY_OTHER = 64


def digest(tensor: torch.Tensor) -> int:
    return hash((tensor.shape, tensor.flatten().contiguous().view(torch.uint8).numpy().tobytes()))


class DrawAudit:
    def __init__(self, draws: Mapping[str, torch.Tensor]) -> None:
        # Those that the CPU repeats, and the device does not.
        self.unrepeated: list[dict[str, Any]] = []
        self._skewed: set[str] = set()
        # By the chance of a one, as of keeping a value in dropout: the ones drawn, and all draws.
        self._ones: defaultdict[float, float] = defaultdict(float)
        self._coins: Counter[float] = Counter()
        self._times_drawn = Counter(digest(t) for name, t in draws.items() if name.isdigit())
        # For numbers that the device drew more than once: their first origin, and the CPU's own.
        self._firsts: dict[int, tuple[int, torch.Tensor]] = {}

    def note(
        self, op: Any, args: tuple[Any, ...], origin: int, drawn: torch.Tensor, honest: torch.Tensor
    ) -> None:
        if not _could_be(op, drawn, honest) or self._is_stuck(origin, drawn, honest):
            self._skewed.add(op._schema.name)
        is_coin = op._schema.name.startswith("aten::bernoulli") and isinstance(args[-1], float)
        if is_coin and drawn.numel():
            self._ones[args[-1]] += float(drawn.count_nonzero())
            self._coins[args[-1]] += drawn.numel()

    def implausible(self) -> list[str]:
        """Operators whose draws on the device cannot be new ones from the right distribution."""
        are_fair = all(_is_fair(p, self._ones[p], count) for p, count in self._coins.items())
        return sorted(self._skewed if are_fair else {*self._skewed, "aten::bernoulli_"})

    def _is_stuck(self, origin: int, drawn: torch.Tensor, honest: torch.Tensor) -> bool:
        """Whether the device gave these numbers before, though nobody put its generator back."""
        if self._times_drawn[key := digest(drawn)] < 2:
            return False
        first_origin, first_honest = self._firsts.setdefault(key, (origin, honest.clone()))
        return origin != first_origin and int((honest != first_honest).sum()) >= CLEARLY_OTHER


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
    if op._schema.name == "aten::randperm":
        return torch.equal(a, b)
    points = torch.cat([a, b])
    below = [torch.searchsorted(sample, points, right=True) for sample in (a, b)]
    gap = float((below[0] - below[1]).abs().max()) / len(a)
    allowed = max(SMALLEST_GAP, math.sqrt(-math.log(FALSE_ALARM_CHANCE / 2) / len(a)))
    return gap <= allowed and bool(a.isfinite().all() or not b.isfinite().all())
