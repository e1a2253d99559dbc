"""Runs one sample and measures it. One process holds both sides, since samples are tiny."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tpucheck_runner.core import messages, repro, torchtpu
from tpucheck_runner.core.exceptions import UntraceableError
from tpucheck_runner.core.placement import HOST
from tpucheck_runner.device.audit import on_device
from tpucheck_runner.device.cell import DEVICE, CountingBackend, device_settings
from tpucheck_runner.inputs.problems import failing_as
from tpucheck_runner.operators.calls import Call, Function, Results
from tpucheck_runner.operators.draws import read_draws
from tpucheck_runner.operators.entries import Entry
from tpucheck_runner.operators.measures import Reading, Yardstick
from tpucheck_runner.operators.memory import little_memory
from tpucheck_runner.operators.oracle import Oracle, not_applicable
from tpucheck_runner.operators.products import PRODUCT_ROUNDING, drops_precision, hides_products
from tpucheck_runner.operators.samples import Sample
from tpucheck_runner.operators.script import Script
from tpucheck_runner.operators.tracing import TRACED_MODES, compiled_for_cpu, traced


class Trial:
    """One sample, in one cell."""

    def __init__(
        self, entry: Entry, request: messages.CheckSample, enter_stage: Callable[[str], None]
    ) -> None:
        self.entry, self.request, self.enter_stage = entry, request, enter_stage
        self.compiler = CountingBackend()
        self.ignores_precision = False
        self.fallback_enabled = False

    def run(self, sample: Sample) -> dict[str, Any]:
        readings: list[Reading] = []
        made: list[Call] = []
        refusal: Exception | None = None
        launches, compilations = torchtpu.program_launches(), torchtpu.compilations()
        for call in sample.calls:
            self.enter_stage("reference")
            try:
                with little_memory():
                    oracle = Oracle(self.entry, call, self.request.case)
            except Exception as error:
                refusal = error
                continue
            made.append(call)
            last = oracle
            # First without an assertion, since the call may end the process.
            self._write(made, None)
            found = self._read(oracle)
            readings += found
            if wrong := next((reading for reading in found if reading.wrong), None):
                self._write(*self._smallest(made, wrong))
                readings = found
                break
        if refusal and not made:
            raise refusal
        proof = {
            "executions": torchtpu.program_launches() - launches + self.compiler.launches,
            "compilations": torchtpu.compilations() - compilations + self.compiler.graphs,
        }
        if self.request.mode == "compile":
            proof["graphs"] = self.compiler.graphs
        return {
            "outputs": [reading.statistics for reading in readings],
            "proof": proof,
            "fallbackEnabled": self.fallback_enabled,
            "computesNothing": not proof["executions"] and last.only_moves_values(),
            "ignoresPrecision": self.ignores_precision,
        }

    def _write(self, calls: list[Call], wrong: Reading | None) -> None:
        if self.request.folder:
            with failing_as("environment", "Writing the reproducer"):
                Script(self.entry, self.request).write(Path(self.request.folder), calls, wrong)

    def _smallest(self, calls: list[Call], wrong: Reading) -> tuple[list[Call], Reading]:
        """Of an elementwise call, the one value that is wrong, if it is wrong alone too."""
        call, position = calls[-1], wrong.position
        if not self.request.folder or not call.elementwise or position is None:
            return calls, wrong
        with suppress(Exception):
            shape = torch.broadcast_shapes(*(tensor.shape for tensor in call.tensors().values()))

            def one(_: str, tensor: torch.Tensor) -> torch.Tensor:
                return tensor.expand(shape).flatten()[position : position + 1].clone()

            cotangents = call.cotangents and tuple(one("", each) for each in call.cotangents)
            smaller = [replace(each.mapped(one), cotangents=cotangents) for each in calls]
            for each in smaller:
                readings = self._read(Oracle(self.entry, each, self.request.case))
            return smaller, next(reading for reading in readings if reading.wrong)
        return calls, wrong

    def _read(self, oracle: Oracle) -> list[Reading]:
        self.enter_stage("execute")
        function = traced(oracle.function, self.request.mode, self.compiler.compile)
        if oracle.is_random:
            on_device = partial(self._on_device, oracle, function)
            return read_draws(partial(oracle.run, oracle.call), on_device)
        actual = self._on_device(oracle, function)
        self.enter_stage("compare")
        with failing_as("environment"):
            readings = self._measured(oracle, actual)
            if self.request.mode in TRACED_MODES and _any_wrong(readings):
                self._require_traceable(oracle)
            return readings

    def _on_device(self, oracle: Oracle, function: Function) -> Results:
        request, call = self.request, oracle.call
        try:
            with device_settings(request.mode, request.precision, request.case.attention):
                computed = oracle.computed(call, DEVICE, function)
                if not on_device(computed) and not call.tensors():
                    raise not_applicable("It cannot be told to run on a device.")
                # Nothing waits for an empty result, whose program may yet end the process.
                torch.accelerator.synchronize()
                self.fallback_enabled |= torchtpu.cpu_fallback_enabled()
                return oracle.fetched(call, computed)
        except Exception:
            if request.mode in TRACED_MODES:
                self._require_traceable(oracle)
            raise

    def _require_traceable(self, oracle: Oracle) -> None:
        """What PyTorch's own tracing breaks, on its CPU, is not TorchTPU's doing."""
        try:
            function = traced(oracle.function, self.request.mode, compiled_for_cpu)
            results = oracle.run(oracle.call, HOST, function)
            readings = [] if oracle.is_random else self._yardstick(oracle).read(results)
            if _any_wrong(readings):
                raise ValueError("tracing changes the result on the CPU too")
        except Exception as error:
            raise UntraceableError(self.request.mode, error) from None

    def _yardstick(self, oracle: Oracle) -> Yardstick:
        yardstick = Yardstick(oracle, self.request.rule)
        inexact = [name for name, tensor in oracle.plain.items() if repro.is_inexact(tensor)]
        step = max((oracle.rounding(name) for name in inexact), default=2.0**-23)
        yardstick.allow_runs(oracle.honest_runs(self.request))
        yardstick.allow_errors(oracle.conditioning(step))
        yardstick.allow_errors(oracle.summing_in_order(torch.finfo(torch.float32).eps))
        yardstick.allow_errors(oracle.errors_nearby())
        return yardstick

    def _measured(self, oracle: Oracle, actual: Results) -> list[Reading]:
        """Against the tightest yardstick first, since most calls need no other."""
        readings = Yardstick(oracle, self.request.rule).read(actual)
        if not _any_wrong(readings):
            return readings
        yardstick = self._yardstick(oracle)
        readings = yardstick.read(actual)
        precision = self.request.precision
        rounding = PRODUCT_ROUNDING.get(precision)
        if rounding and _any_wrong(readings) and hides_products(oracle, precision):
            readings = _with_products(yardstick, rounding).read(actual)
        if _any_wrong(readings) and precision != "medium":
            coarse = _with_products(yardstick, PRODUCT_ROUNDING["medium"]).read(actual)
            self.ignores_precision = not _any_wrong(coarse) and drops_precision(oracle, precision)
        return readings


def _any_wrong(readings: list[Reading]) -> bool:
    return any(reading.wrong for reading in readings)


def _with_products(yardstick: Yardstick, rounding: float) -> Yardstick:
    yardstick.least = rounding
    yardstick.allow_errors(yardstick.oracle.conditioning(rounding))
    return yardstick
