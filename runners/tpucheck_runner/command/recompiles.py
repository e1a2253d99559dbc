"""Says which line made TorchTPU compile again, and what had changed there."""

from collections import Counter
from types import FrameType
from typing import Any

import torch
from torch._dynamo.utils import counters, guard_failures
from torch.utils import _pytree as pytree

from tpucheck_runner.core import torchtpu
from tpucheck_runner.core.tensors import signature
from tpucheck_runner.porting.findings import Place, frames, place_of


class Recompiles:
    """An operator is known by its line, its module, and its turn while that line runs."""

    def __init__(self) -> None:
        self._at_start = self._compilations = torchtpu.compilations()
        self._launches = torchtpu.program_launches()
        self._visit: tuple[Any, ...] = ()
        self._turns: Counter[Any] = Counter()
        self._last_arguments: dict[tuple[Any, ...], list[Any]] = {}
        # The first change since a program was last launched. A fused one holds many operators.
        self._suspect: tuple[Place, str] | None = None
        self._counts: Counter[Place] = Counter()
        self._causes: dict[Place, str] = {}

    def before(self, op: Any, arguments: Any, author: FrameType | None) -> None:
        if author is None or (place := place_of(author)) is None:
            return
        stack = list(frames())
        if any(torchtpu.COMPILER in frame.f_code.co_filename for frame in stack):
            return
        forward = next((frame for frame in stack if frame.f_code.co_name == "forward"), None)
        if (visit := (author, author.f_lasti, forward)) != self._visit:
            self._visit, self._turns = visit, Counter()
        self._turns[op] += 1
        owner = id(forward.f_locals.get("self")) if forward else None
        key = (author.f_code, author.f_lasti, owner, op, self._turns[op])
        leaves = pytree.tree_leaves(arguments)
        now = [signature(v) if isinstance(v, torch.Tensor) else v for v in leaves if _counts(v)]
        last, self._last_arguments[key] = self._last_arguments.get(key, now), now
        if self._suspect is None and (change := _change(last, now)):
            self._suspect = place, f"{op._schema.name} got {change}"

    def after(self) -> None:
        compilations, launches = torchtpu.compilations(), torchtpu.program_launches()
        if self._suspect and compilations > self._compilations:
            place, cause = self._suspect
            self._counts[place] += compilations - self._compilations
            self._causes.setdefault(place, cause)
        if launches > self._launches:
            self._suspect = None
        self._compilations, self._launches = compilations, launches

    def described(self) -> dict[str, Any]:
        eager = [
            {**place.shown(), "count": count, "cause": self._causes[place]}
            for place, count in self._counts.items()
        ]
        traced = [
            {
                **Place(code.co_filename, code.co_firstlineno).shown(),
                "count": len(failures),
                "cause": f"torch.compile: {str(failures[0].reason).splitlines()[0]}",
            }
            for code, failures in guard_failures.items()
            if failures
        ]
        compilations = self._compilations - self._at_start + counters["stats"]["unique_graphs"]
        return {"compilations": compilations, "repeated": eager + traced}


def _counts(value: Any) -> bool:
    is_plain = isinstance(value, torch.Tensor) and not value.is_nested
    return is_plain or isinstance(value, int | float)


def _change(last: list[Any], now: list[Any]) -> str | None:
    for was, value in zip(last, now, strict=False):
        if was != value:
            return (
                f"{value} after {was}"
                if isinstance(value, str)
                else f"the number {value} after {was}"
            )
    return None
