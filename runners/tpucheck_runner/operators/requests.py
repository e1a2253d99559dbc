"""Answers the requests about an operator. One process holds both sides, since samples are tiny."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tpucheck_runner.core import messages, repro, torchtpu
from tpucheck_runner.core.exceptions import UntraceableError
from tpucheck_runner.core.placement import HOST
from tpucheck_runner.device.audit import Audit, on_device
from tpucheck_runner.device.cell import DEVICE, CountingBackend, device_settings
from tpucheck_runner.inputs.problems import failing_as
from tpucheck_runner.operators.calls import Call, Function, Results
from tpucheck_runner.operators.draws import read_draws
from tpucheck_runner.operators.entries import Entry, aten_names, entry_named
from tpucheck_runner.operators.measures import Reading, Yardstick
from tpucheck_runner.operators.oracle import Oracle, not_applicable
from tpucheck_runner.operators.samples import Sample, Sampler
from tpucheck_runner.operators.script import Script

OperatorRequest = messages.ListSamples | messages.CheckSample
# What a product's operands are rounded by.
PRODUCT_ROUNDING = {"medium": 2.0**-8, "high": 2.0**-15}


class OperatorRequests:
    def __init__(self, enter_stage: Callable[[str], None]) -> None:
        self.enter_stage = enter_stage
        self._samples: dict[str, list[Sample]] = {}
        # Flushing subnormals holds for one thread, and these tensors are too small for more.
        torch.set_num_threads(1)

    def answer(self, request: OperatorRequest) -> dict[str, Any]:
        torchtpu.open_device()
        entry, key = entry_named(request.case.name), request.case.model_dump_json()
        if key not in self._samples:
            self.enter_stage("inputs")
            with failing_as("inputs"):
                self._samples[key] = Sampler(entry, request.case).samples()
        samples = self._samples[key]
        if isinstance(request, messages.CheckSample):
            return Trial(entry, request, self.enter_stage).run(samples[request.sample])
        listed = [{"kind": each.kind, "size": each.calls[0].size()} for each in samples]
        return {"aten": aten_names(entry), "samples": listed}


class Trial:
    """One sample, in one cell."""

    def __init__(
        self, entry: Entry, request: messages.CheckSample, enter_stage: Callable[[str], None]
    ) -> None:
        self.entry, self.request, self.enter_stage = entry, request, enter_stage
        self.compiler = CountingBackend()

    def run(self, sample: Sample) -> dict[str, Any]:
        readings: list[Reading] = []
        made: list[Call] = []
        refusal: Exception | None = None
        for call in sample.calls:
            self.enter_stage("reference")
            try:
                oracle = Oracle(self.entry, call, self.request.case)
            except Exception as error:
                refusal = error
                continue
            made.append(call)
            # First without an assertion, since the call may end the process.
            self._write(made, None)
            found = self._read(oracle)
            readings += found
            if wrong := next((reading for reading in found if reading.wrong), None):
                self._write(*self._smallest(made, wrong))
                break
        if refusal and not made:
            raise refusal
        reply: dict[str, Any] = {"outputs": [reading.statistics for reading in readings]}
        return reply | ({"graphs": self.compiler.graphs} if self.request.mode == "compile" else {})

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
        function = self._traced(oracle, self.compiler.compile)
        if oracle.is_random:
            on_device = partial(self._on_device, oracle, function)
            return read_draws(partial(oracle.run, oracle.call), on_device)
        actual = self._on_device(oracle, function)
        self.enter_stage("compare")
        with failing_as("environment"):
            readings = self._measured(oracle, actual)
            if self.request.mode in ("compile", "export") and any(r.wrong for r in readings):
                self._require_traceable(oracle)
            return readings

    def _traced(self, oracle: Oracle, compiler: Callable[[Function], Function]) -> Function:
        if self.request.mode == "compile":
            return compiler(oracle.function)
        return partial(_exported, oracle.function) if self.request.mode == "export" else oracle.function

    def _on_device(self, oracle: Oracle, function: Function) -> Results:
        request, call = self.request, oracle.call
        try:
            with device_settings(request.mode, request.precision, request.case.attention):
                computed = oracle.computed(call, DEVICE, function)
                if not on_device(computed) and not call.tensors():
                    raise not_applicable("It cannot be told to run on a device.")
                return oracle.fetched(call, computed)
        except Exception:
            if request.mode in ("compile", "export"):
                self._require_traceable(oracle)
            raise

    def _require_traceable(self, oracle: Oracle) -> None:
        """What PyTorch's own tracing breaks, on its CPU, is not TorchTPU's doing."""

        def compiler(function: Function) -> Function:
            torch._dynamo.reset()
            return torch.compile(function, backend="aot_eager", dynamic=False)

        try:
            traced = oracle.run(oracle.call, HOST, self._traced(oracle, compiler))
            readings = [] if oracle.is_random else self._yardstick(oracle).read(traced)
            if any(reading.wrong for reading in readings):
                raise ValueError("tracing changes the result on the CPU too")
        except Exception as error:
            raise UntraceableError(self.request.mode, error) from None

    def _yardstick(self, oracle: Oracle) -> Yardstick:
        yardstick = Yardstick(oracle, self.request.rule)
        inexact = [name for name, tensor in oracle.plain.items() if repro.is_inexact(tensor)]
        step = max((oracle.rounding(name) for name in inexact), default=2.0**-23)
        yardstick.allow_runs(oracle.honest_runs(self.request))
        yardstick.allow_errors(oracle.conditioning(step))
        yardstick.allow_errors(oracle.errors_nearby())
        return yardstick

    def _measured(self, oracle: Oracle, actual: Results) -> list[Reading]:
        """Against the tightest yardstick first, since most calls need no other."""
        readings = Yardstick(oracle, self.request.rule).read(actual)
        if not any(reading.wrong for reading in readings):
            return readings
        yardstick = self._yardstick(oracle)
        readings = yardstick.read(actual)
        rounding = PRODUCT_ROUNDING.get(self.request.precision)
        if rounding and any(reading.wrong for reading in readings) and self._hides_products(oracle):
            yardstick.least = rounding
            yardstick.allow_errors(oracle.conditioning(rounding))
            return yardstick.read(actual)
        return readings

    def _hides_products(self, oracle: Oracle) -> bool:
        """Whether the device uses its matrix unit where PyTorch's CPU shows no product."""
        request = self.request
        audit = Audit(oracle.opaque_ops, request.precision)
        with suppress(Exception), device_settings("strict", request.precision, request.case.attention), audit:
            oracle.computed(oracle.call, DEVICE, None)
        return bool(audit.product_ops)


def _exported(function: Function, *args: Any, **kwargs: Any) -> Any:
    leaves, tree = pytree.tree_flatten((args, kwargs))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    class Calling(torch.nn.Module):
        def forward(self, *tensors: torch.Tensor) -> Any:
            given = dict(zip(places, tensors, strict=True))
            filled = [given.get(place, leaf) for place, leaf in enumerate(leaves)]
            args, kwargs = pytree.tree_unflatten(filled, tree)
            return function(*args, **kwargs)

    tensors = tuple(leaves[place] for place in places)
    return torch.export.export(Calling(), tensors, strict=False).module()(*tensors)
