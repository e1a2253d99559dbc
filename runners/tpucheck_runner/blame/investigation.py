"""One investigation of one failing case. Nothing found here changes a verdict."""

import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from tpucheck_runner.blame.cuts import GradientWatch, first_cut
from tpucheck_runner.blame.isolation import IsolatedCall
from tpucheck_runner.blame.operators import (
    OpCall,
    OpCheck,
    OpWatch,
    Trail,
    first_difference,
)
from tpucheck_runner.blame.reproducer import write_reproducer
from tpucheck_runner.blame.taps import CallId, Reading, Record, Taps
from tpucheck_runner.core import messages, tensors
from tpucheck_runner.core.placement import HOST
from tpucheck_runner.core.repro import WHOLLY_WRONG, errors_between, limits_from
from tpucheck_runner.core.sources import source_line
from tpucheck_runner.core.wrapping import Around, wrapped_calls
from tpucheck_runner.device.cell import DEVICE, DeviceCase, device_settings
from tpucheck_runner.reference.arithmetic import Arithmetic
from tpucheck_runner.reference.draws import Replay
from tpucheck_runner.reference.products import MatrixUnit
from tpucheck_runner.workloads.calls import call_of, without_call

BlameRequest = messages.TapModules | messages.ExecuteTapped | messages.Trace | messages.Reproduce
# Integer tensors, such as a router's choices, may differ a little by honest rounding.
EXACT_ALLOWANCE = 0.25
# A tensor that honest rounding moves this far, such as a zero gradient, can accuse nobody.
ONLY_NOISE = 0.25
# A module that is wrong in every layer is blamed where it first is.
LIKE_EXCESS = 10


class Investigation:
    def __init__(self, device: DeviceCase, model: messages.Load, draws: Path) -> None:
        self.device = device
        self.case = device.case
        self.model = model
        self._draws = load_file(draws) if draws.exists() else None
        self._call = 0
        self._record: Record | None = None
        self._weight_gradients: tensors.Outputs = {}
        self._culprit: IsolatedCall | None = None
        self._op: OpCall | None = None

    def answer(self, request: BlameRequest) -> dict[str, Any]:
        match request:
            case messages.TapModules():
                return self.tap_modules(request)
            case messages.ExecuteTapped():
                return self.execute_tapped(request)
            case messages.Trace():
                return self.trace(request)
            case messages.Reproduce():
                called = CallId(request.module, 0)
                isolated = self._culprit or self.isolate(
                    called if called in self.record else CallId("", 0)
                )
                write_reproducer(isolated, self._op, request, self.model)
        return {}

    def run(
        self,
        placed: AbstractContextManager[Any],
        around: Around,
        watch: AbstractContextManager[Any] | None = None,
    ) -> tensors.Outputs:
        """One pass through wrapped modules. Returns the gradients of the weights, if any."""
        with placed as inputs, wrapped_calls(self.case.module, around):
            with watch or nullcontext():
                results = self.case.step()(inputs)
                if self.case.training:
                    results["loss"].backward()
            weights = self.case.module.named_parameters()
            return {name: weight.grad.cpu() for name, weight in weights if weight.grad is not None}

    @contextmanager
    def on_host(self) -> Iterator[list[torch.Tensor]]:
        """With the device's random numbers, or every dropout would seem to be at fault."""
        replay = nullcontext() if self._draws is None else Replay(self._draws)
        with replay, self.case.placed(HOST, self._call) as inputs:
            yield inputs

    @property
    def record(self) -> Record:
        if self._record is None:
            taps = Taps()
            with device_settings("strict", "highest", "math"):
                self._weight_gradients = self.run(self.on_host(), taps.around)
            self._record = taps.record
        return self._record

    def isolate(self, call: CallId, backward: bool = False) -> IsolatedCall:
        return IsolatedCall(self.device, call.module, self.record[call], backward)

    def read(
        self,
        taps: Taps,
        placed: AbstractContextManager[Any],
        watch: AbstractContextManager[Any] | None = None,
    ) -> None:
        for name, gradient in self.run(placed, taps.around, watch).items():
            owner = name.rpartition(".")[0]
            while CallId(owner, 0) not in taps.called and owner:
                owner = owner.rpartition(".")[0]
            if (recorded := self._weight_gradients.get(name)) is not None:
                errors = errors_between(gradient, recorded)
                taps.readings["weight", name] = Reading(CallId(owner, 0), "backward", errors)

    def tap_modules(self, request: messages.TapModules) -> dict[str, Any]:
        output = without_call(request.output)
        if (call_number := call_of(request.output)) != self._call:
            self._call, self._record = call_number, None
        self._culprit = self._op = None
        device = Taps(self.record)
        self.read(device, self.device.placed(request.mode, request.precision, self._call))
        # A fused layer calls no children on the device, so neither may the yardstick force them.
        honest = Taps(self.record, device.called, torch.Generator().manual_seed(0))
        arithmetic = Arithmetic(
            matrix_unit=MatrixUnit(request.precision, 0, request.rounds_vector_products),
            attention=self.device.attention,
        )
        self.read(honest, self.on_host(), arithmetic.applied())

        measured: list[tuple[Reading, float, float]] = []
        for place, reading in device.readings.items():
            yardstick = honest.readings[place].errors if place in honest.readings else [0.0, 0.0]
            if yardstick[0] > ONLY_NOISE:
                continue
            floor = EXACT_ALLOWANCE if reading.exact else request.rule.floor
            limits = limits_from(yardstick, request.rule.factor, floor)
            pairs = list(zip(reading.errors, limits, strict=True))[: 1 if reading.exact else 2]
            measured.append((reading, *max(pairs, key=lambda pair: pair[0] / pair[1])))
        layers: dict[str, dict[str, Any]] = {}
        for reading, error, limit in measured:
            worst = layers.get(name := reading.owner.module)
            is_worst = worst is None or error / limit > worst["error"] / worst["limit"]
            if is_worst and 0 < error < WHOLLY_WRONG / 2:
                layers[name] = {"module": name, "error": error, "limit": limit}

        reply: dict[str, Any] = {"layers": list(layers.values())}
        guilty = _first_guilty(measured)
        is_forward_right = guilty is None or guilty.direction == "backward"
        if holder := self.wrong_holder(output, request):
            self._culprit = holder
            reply["culprit"] = self.find_op(holder, request)
        elif is_forward_right and (cut := self.find_cut(request.precision)):
            reply["culprit"] = cut
        elif guilty is not None:
            self._culprit = self.isolate(guilty.owner, guilty.direction == "backward")
            reply["culprit"] = self.find_op(self._culprit, request)
        elif request.mode in ("compile", "export") and (call := self.descend(None, request)):
            self._culprit = self.isolate(call)
            reply["culprit"] = _module_only(self._culprit)
        return reply

    def wrong_holder(self, output: str, request: messages.TapModules) -> IsolatedCall | None:
        """Taps see only what passes between modules, and not what one writes into its state."""
        kind, _, name = output.partition(":")
        if kind not in ("buffer", "argument"):
            return None
        holder = CallId(name.rpartition(".")[0] if kind == "buffer" else "", 0)
        with suppress(Exception):
            if self.isolate(holder).is_wrong("strict", request.precision, request.rule):
                eager = request.model_copy(update={"mode": "strict"})
                return self.isolate(self.descend(holder, eager) or holder)
        return None

    def find_cut(self, precision: messages.Precision) -> dict[str, Any] | None:
        if not self.case.training:
            return None
        watches = GradientWatch(), GradientWatch()
        places = self.on_host(), self.device.placed("strict", precision, self._call)
        # A model that cannot be watched is left to the other searches.
        with suppress(Exception):
            for watch, place in zip(watches, places, strict=True):
                with place as inputs, wrapped_calls(self.case.module, watch.around), watch:
                    self.case.step()(inputs)
        if (cut := first_cut(*watches)) is None or cut.call not in self.record:
            return None
        self._culprit = self.isolate(cut.call, backward=True)
        return {**cut.site(), "finding": "no-gradient"}

    def descend(self, parent: CallId | None, request: messages.TapModules) -> CallId | None:
        """Taps run eagerly, so a fault of compiling or exporting is sought module by module."""
        for child in (child for child, call in self.record.items() if call.parent == parent):
            with suppress(Exception):
                if self.isolate(child).is_wrong(request.mode, request.precision, request.rule):
                    return self.descend(child, request) or child
        return None

    def find_op(self, isolated: IsolatedCall, request: messages.TapModules) -> dict[str, Any]:
        on_host, on_tpu = OpWatch(), OpCheck(isolated.name, request.precision)
        places = isolated.on_host(), isolated.on_device("strict", request.precision)
        try:
            for watch, place in zip((on_host, on_tpu), places, strict=True):
                anomaly_mode = torch.autograd.set_detect_anomaly(
                    bool(isolated.gradients), check_nan=False
                )
                with (
                    place as inputs,
                    wrapped_calls(self.case.module, watch.around),
                    anomaly_mode,
                    watch,
                ):
                    isolated.results(inputs)
        except Exception:
            # A call that relies on what its caller has set up cannot be repeated alone.
            traceback.print_exc()
            return _module_only(isolated)
        if on_tpu.wrong is not None:
            self._op = on_tpu.wrong
            finding, op = "ignores-precision" if on_tpu.ignores_precision else "wrong", on_tpu.wrong
        else:
            own = [
                [c for c in w.calls if c.backward or c.module == isolated.name]
                for w in (on_host, on_tpu)
            ]
            if (difference := first_difference(*own)) is None:
                return _module_only(isolated)
            finding, op = difference
        return {**op.site(), "module": isolated.name, "finding": finding}

    def execute_tapped(self, request: messages.ExecuteTapped) -> dict[str, Any]:
        """As broken up as the taps leave a model, but with every error left to spread."""

        def around(name: str, call: Any, args: Any, kwargs: Any) -> Any:
            output = call(*args, **kwargs)
            tensors.to_host(tensors.flatten(output))
            return output

        settings = device_settings(request.mode, request.precision, self.device.attention)
        with settings, wrapped_calls(self.case.module, around):
            outputs = self.case.observe(DEVICE)
        tensors.save(outputs, Path(request.file))
        return {"outputs": tensors.describe(outputs)}

    def trace(self, request: messages.Trace) -> dict[str, Any]:
        """Debug mode waits for each op, so an error surfaces at the op that caused it."""
        trail = Trail(Path(request.trail_file))
        self._culprit = self._op = None
        try:
            self.run(self.device.placed("debug", request.precision), trail.around, trail)
        except Exception as error:
            self._op = trail.raised
            if trail.raised is None:
                frames = reversed(traceback.extract_tb(error.__traceback__))
                trail.note(source_line((frame.filename, frame.lineno) for frame in frames))
                # A loss with no gradient at all makes `backward` raise.
                if not trail.modules and (cut := self.find_cut(request.precision)):
                    return {"culprit": cut}
        else:
            Path(request.trail_file).unlink()
        return {}


def _first_guilty(measured: list[tuple[Reading, float, float]]) -> Reading | None:
    """A wrong forward pass makes its own gradients wrong too, so it is looked at first."""
    for direction in ("forward", "backward"):
        over = [
            (r, error / limit)
            for r, error, limit in measured
            if r.direction == direction and error > limit
        ]
        if over:
            worst = max(excess for _, excess in over)
            return next(reading for reading, excess in over if excess * LIKE_EXCESS >= worst)
    return None


def _module_only(isolated: IsolatedCall) -> dict[str, Any]:
    direction = "backward" if isolated.gradients else "forward"
    return {"module": isolated.name, "pass": direction, "finding": "module-only"}
