"""Measures a call's results. The harness's judge sets the limits, and gives the verdict."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from tpucheck_runner.core import messages
from tpucheck_runner.core.repro import is_inexact
from tpucheck_runner.core.tensors import dtype_name
from tpucheck_runner.operators.calls import ARGUMENT, Results, memory_of
from tpucheck_runner.operators.oracle import Oracle, distance, wide

SMALLEST_NORMAL = torch.finfo(torch.float32).tiny
# On the way to a result below this, a step that counts may be subnormal, and be flushed.
NEAR_UNDERFLOW = SMALLEST_NORMAL / torch.finfo(torch.float32).eps
# Tells the judge that a limit needs no room for chance: this is the worst of all values.
EVERY_VALUE = 1e9


@dataclass
class Reading:
    """One result's statistics for the judge, and what a reproducer should assert of it."""

    statistics: dict[str, Any]
    wrong: bool = False
    position: int | None = None
    expected: Any = None
    allowed: float = 0.0


def header_of(name: str, tensor: torch.Tensor) -> dict[str, Any]:
    return {"name": name, "dtype": dtype_name(tensor.dtype), "shape": list(tensor.shape)}


def defective(name: str, like: torch.Tensor, kind: str, detail: str, count: int = 1) -> Reading:
    defect = {"kind": kind, "count": count, "detail": detail}
    statistics = {**header_of(name, like), "kind": "signal", "measurements": [], "defect": defect}
    return Reading(statistics, wrong=True)


def unlike(name: str, expected: torch.Tensor, actual: torch.Tensor | None) -> Reading | None:
    if actual is None:
        return defective(name, expected, "missing", "the device did not give it")
    for kind in ("shape", "dtype"):
        found, wanted = (header_of(name, tensor)[kind] for tensor in (actual, expected))
        if found != wanted:
            return defective(name, expected, kind, f"its {kind} is {found}, not {wanted}")
    return None


def shown(value: torch.Tensor) -> str:
    number = value.item()
    return f"{number:.9g}" if isinstance(number, float | complex) else str(number)


def _same(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Zeros of both signs are equal, as in PyTorch's own tests."""
    if first.is_complex():
        return (first == second) | (~first.isfinite() & ~second.isfinite())
    return (first == second) | (first.isnan() & second.isnan())


@dataclass
class Yardstick:
    """All that is known so far of honest errors. It only grows, and only where a call needs it."""

    oracle: Oracle
    rule: messages.Rule
    errors: dict[str, list[torch.Tensor]] = field(default_factory=lambda: defaultdict(list))
    answers: dict[str, list[torch.Tensor]] = field(default_factory=lambda: defaultdict(list))
    # A relative error that any result may have.
    least: float = 0.0

    def __post_init__(self) -> None:
        self.allow_runs([self.oracle.plain])

    def allow_runs(self, runs: Iterable[Results]) -> None:
        for run in runs:
            for name, tensor in run.items():
                self.answers[name].append(tensor)
                self.errors[name].append(distance(tensor, self.oracle.reference[name]))

    def allow_errors(self, errors: Iterable[Results]) -> None:
        for each in errors:
            for name, error in each.items():
                self.errors[name].append(error)

    def read(self, actual: Results) -> list[Reading]:
        plain = self.oracle.plain
        extra = [
            defective(name, tensor, "shape", "only the device returns it")
            for name, tensor in actual.items()
            if name not in plain
        ]
        return [
            unlike(name, expected, actual.get(name)) or self._read(name, actual[name])
            for name, expected in plain.items()
        ] + extra

    def _read(self, name: str, actual: torch.Tensor) -> Reading:
        statistics = {**header_of(name, actual), "measurements": [], "kind": "exact"}
        if self.oracle.entry.has_nondeterministic_output and name.startswith("result"):
            return Reading(statistics)
        if not actual.numel():
            return Reading({**statistics, "kind": "noise"})
        reading = (self._inexact if is_inexact(actual) else self._exact)(name, actual, statistics)
        if self._is_untouched(name):
            reading.statistics["kind"] = "noise"
        if reading.wrong and reading.position is not None:
            reading.statistics["example"] = self._example(actual, reading)
        return reading

    def _is_untouched(self, name: str) -> bool:
        """That an argument stays as it was shows nothing of the operator."""
        given = self.oracle.call.tensors().get(name.removeprefix(ARGUMENT))
        if given is None or given.layout != torch.strided:
            return given is not None
        before, after = memory_of(given), self.oracle.plain[name]
        return before.shape == after.shape and bool(_same(before, after).all())

    def _agrees(self, name: str, actual: torch.Tensor) -> torch.Tensor:
        answers = [self.oracle.reference[name], *self.answers[name]]
        return torch.stack([_same(actual, a.to(actual.dtype)) for a in answers]).any(0)

    def _exact(self, name: str, actual: torch.Tensor, statistics: dict[str, Any]) -> Reading:
        differing = (~self._agrees(name, actual) & ~self._unrepresentable(actual)).flatten()
        if not (count := int(differing.sum())):
            return Reading(statistics)
        detail = f"{count} of {len(differing)} values differ"
        position = int(differing.nonzero()[0])
        expected = self.oracle.plain[name].flatten()[position]
        statistics = defective(name, actual, "exact", detail, count).statistics
        return Reading(statistics, True, position, expected)

    def _unrepresentable(self, actual: torch.Tensor) -> torch.Tensor:
        """C and PyTorch leave open what becomes of a float that an integer cannot hold."""
        call = self.oracle.call
        given = call.floats().get(".0")
        is_cast = given is not None and len(call.tensors()) == 1 and given.shape == actual.shape
        if given is None or not is_cast or actual.dtype == torch.bool or given.is_complex():
            return torch.tensor(False)
        limits = torch.iinfo(actual.dtype)
        outside = ~((wide(given) > limits.min - 1.0) & (wide(given) < limits.max + 1.0))
        truncates = torch.equal(given[~outside].to(actual.dtype), actual[~outside])
        return outside & truncates

    def _inexact(self, name: str, actual: torch.Tensor, statistics: dict[str, Any]) -> Reading:
        reference, rounding = wide(self.oracle.reference[name]), self.oracle.rounding(name)
        finite = reference.to(actual.dtype).isfinite()
        size = torch.where(finite, reference.abs(), 0)
        honest = torch.stack(self.errors[name]).amax(0)
        if not self._is_by_value(actual):
            size, honest = size.max().expand(size.shape), honest.max().expand(size.shape)
            if not size.any():
                # Terms that cancel on the CPU may leave their rounding in another order.
                honest = honest.clamp_min(rounding * self._least_input())
        narrow = rounding / 2 if rounding > self.rule.floor else 0
        honest = torch.maximum(honest, size * max(narrow, self.least)).clamp_min(NEAR_UNDERFLOW)
        allowed = self.rule.factor * honest + self.rule.floor * size
        agrees = self._agrees(name, actual)
        if self.oracle.call.cotangents is not None:
            # PyTorch's way to say that there is no gradient.
            agrees |= reference.isnan()
        if (strays := (~agrees & ~(finite & actual.isfinite())).flatten()).any():
            detail = f"{int(strays.sum())} values differ in being NaN or infinite"
            found = defective(name, actual, "non-finite", detail, int(strays.sum()))
            position = int(strays.nonzero()[0])
            expected = reference.to(actual.dtype) if not finite.flatten()[position] else reference
            limit = float(allowed.flatten()[position])
            return Reading(found.statistics, True, position, expected.flatten()[position], limit)

        error = torch.where(agrees, 0, distance(actual, reference))
        position = int((error / allowed).argmax())
        worst, limit, yardstick, own = (
            float(each.flatten()[position]) for each in (error, allowed, honest, size)
        )
        unit = max(own, NEAR_UNDERFLOW)
        # Whether a wrong answer could have been caught. Zeros are right where the answer is zero.
        telling = (allowed < size) | (honest <= NEAR_UNDERFLOW)
        measurement = {
            "measure": "values",
            "value": min(worst / unit, sys.float_info.max),
            "yardstick": min(yardstick / unit, sys.float_info.max / 8),
            "float32": 0,
            "floorScale": own / unit,
            "zeroValue": sys.float_info.max,
            "elements": EVERY_VALUE,
        }
        kind = "signal" if telling.double().mean() >= 0.5 else "noise"
        statistics |= {"kind": kind, "measurements": [measurement]}
        return Reading(statistics, worst > limit, position, reference.flatten()[position], limit)

    def _least_input(self) -> float:
        inputs = (t.abs().nan_to_num(0, 0) for t in self.oracle.call.floats().values() if t.numel())
        return min((float(each.max()) for each in inputs), default=0.0)

    def _is_by_value(self, result: torch.Tensor) -> bool:
        """Not the gradient of an input that was broadcast, which is a sum."""
        return self.oracle.call.elementwise and result.shape == self._shape()

    def _shape(self) -> torch.Size:
        tensors = self.oracle.call.tensors().items()
        shapes = (tensor.shape for path, tensor in tensors if not path.startswith(".out"))
        return torch.Size(torch.broadcast_shapes(*shapes))

    def _example(self, actual: torch.Tensor, reading: Reading) -> str:
        position, call = reading.position or 0, self.oracle.call
        found = actual.flatten()[position]
        where = f"at {[int(i) for i in torch.unravel_index(torch.tensor(position), actual.shape)]}"
        if self._is_by_value(actual) and not reading.statistics["name"].startswith(ARGUMENT):
            inputs = [t for path, t in call.tensors().items() if not path.startswith(".out")]
            values = (shown(t.expand(actual.shape).flatten()[position]) for t in inputs)
            where = f"for {', '.join(values)}"
        text = f"{where} it is {shown(found)}, not {shown(reading.expected)}"
        size = abs(reading.expected.item())
        if not self._is_by_value(actual) or not reading.allowed or not size < math.inf or not size:
            return text
        off = float(distance(found, reading.expected)) / size / torch.finfo(torch.float32).eps
        return f"{text}: {off:.3g} roundings of float32" if off else text
