"""Answers the requests that need the device."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from tpucheck_runner.core import messages, repro, tensors, torchtpu
from tpucheck_runner.core.exceptions import exception_facts
from tpucheck_runner.core.placement import HOST, Placement
from tpucheck_runner.core.subject import ProblemError
from tpucheck_runner.device import bridge
from tpucheck_runner.device.audit import Audit, on_device
from tpucheck_runner.device.canary import run_canary
from tpucheck_runner.device.cell import DEVICE, DeviceCase, attention_scope, device_settings
from tpucheck_runner.device.diagnosis import diagnose
from tpucheck_runner.device.export import export_case
from tpucheck_runner.device.kernels import Kernels
from tpucheck_runner.device.precision_mix import modules_with_products, raised_precision
from tpucheck_runner.device.probes import run_probe
from tpucheck_runner.device.reproducing import run_reproducer
from tpucheck_runner.device.timing import CellTimer, time_on_cpu
from tpucheck_runner.inputs.problems import failing_as
from tpucheck_runner.ranks import group
from tpucheck_runner.ranks.case import on_ranks
from tpucheck_runner.reference.arithmetic import Arithmetic
from tpucheck_runner.reference.draws import Recorder
from tpucheck_runner.workloads.forward import Forward, Step, Watch
from tpucheck_runner.workloads.loaded import DRAWS_FILE, LoadedModel, workload_of


class DeviceRequests:
    def __init__(
        self, backend: str, command: messages.Fork, enter_stage: Callable[[str], None]
    ) -> None:
        self.bridge = bridge.Bridge(backend, command.reuse_programs, command.journal)
        torchtpu.register_device()
        # This cache ignores the precision, and would serve one level's program to another.
        torch._functorch.config.enable_autograd_cache = False
        if group.is_one_of_several():
            group.attend(backend)
        self.kernels = Kernels(backend)
        self.backend = backend
        self.enter_stage = enter_stage
        self._current: tuple[messages.Case, DeviceCase] | None = None

    def answer(self, request: messages.Request, model: LoadedModel | None) -> Any:
        torchtpu.open_device()
        if isinstance(request, messages.Canary):
            return run_canary(self.backend)
        if isinstance(request, messages.Probe):
            return run_probe(request.name)
        if isinstance(request, messages.RunReproducer):
            return run_reproducer(Path(request.folder))
        if model is None:
            raise ProblemError("environment", f"No model is loaded for {request.type}.")
        match request:
            case messages.Execute():
                return self.execute(self.device_case(model, request.case), request)
            case messages.Audit():
                return self.audit(self.device_case(model, request.case), request)
            case messages.RecordDraws():
                return self.record_draws(self.device_case(model, request.case), request)
            case messages.Diagnose():
                return diagnose(self.device_case(model, request.case), request.precision)
            case messages.TraceOnCpu():
                return self.trace_on_cpu(self.device_case(model, request.case), request)
            case messages.Graph():
                return self.graph(model, request)
            case messages.Time():
                with self.bridge.treating(bridge.REWRITE):
                    timer = CellTimer(self.device_case(model, request.case), request)
                    return timer.measure(_with_another_shape(model, request))
            case messages.ListModules():
                return modules_with_products(model.prepared_case(request.case))
            case messages.TimeOnCpu():
                return time_on_cpu(model.prepared_case(request.case))
        raise ProblemError("environment", f"A device runner cannot answer {request.type}.")

    def device_case(self, model: LoadedModel, key: messages.Case) -> DeviceCase:
        if self._current is None or self._current[0] != key:
            # Frees the last case's weights before the next are placed.
            self._current = None
            case = model.prepared_case(key)
            if key.parallel:
                group.join(torchtpu.DEVICE)
                case = on_ranks(case, key.parallel, torchtpu.DEVICE)
            self._current = key, DeviceCase(case, self.backend, key.attention)
        return self._current[1]

    def execute(self, device: DeviceCase, request: messages.Execute) -> dict[str, Any]:
        mode, precision = request.mode, request.precision
        if mode == "export":
            self.enter_stage("export")
        step = device.step(mode, precision)
        self.enter_stage("execute")
        with raised_precision(device.case.module, request.raised):
            outputs, evidence = device.execute(mode, precision, step)
        with failing_as("environment"):
            tensors.save(outputs, Path(request.file))
            kernels = self.kernels.described(Path(request.file).parent)
        return {"outputs": tensors.describe(outputs), "kernels": kernels, **evidence}

    def audit(self, device: DeviceCase, request: messages.Audit) -> dict[str, Any]:
        case, audit = device.case, Audit(request.suspects, request.precision)
        step = case.step() if request.mode == "strict" else _traced_step(device, request, audit)
        watch = nullcontext() if request.mode == "compile" else audit
        with device.placed("strict", request.precision) as inputs, watch:
            results = case.finish(step(inputs), inputs)
        torchtpu.materialize(on_device(results))
        return {"hostOps": sorted(audit.host_ops), "productOps": sorted(audit.product_ops)}

    def record_draws(self, device: DeviceCase, request: messages.RecordDraws) -> dict[str, Any]:
        recorder = Recorder()
        with device_settings(request.mode, request.precision, device.attention):
            device.case.observe(DEVICE, watch=lambda _: recorder)
        with failing_as("environment"):
            tensors.save(recorder.draws, Path(request.case.folder, DRAWS_FILE))
        return {}

    def trace_on_cpu(self, device: DeviceCase, request: messages.TraceOnCpu) -> dict[str, Any]:
        """How far PyTorch's own tracing moves one output, with no TorchTPU in either run."""
        with device_settings("strict", "highest", device.attention):
            # Tracing may take PyTorch's fused kernels or its plain ones.
            watches: list[Watch] = [lambda _: nullcontext(), lambda _: Arithmetic().applied()]
            eager = [device.case.observe(HOST, watch=watch)[request.output] for watch in watches]
            traced = device.traced_on_cpu(request.mode).get(request.output)
        if traced is None:
            return {"difference": repro.WHOLLY_WRONG}
        return {"difference": min(repro.errors_between(traced, each)[0] for each in eager)}

    def graph(self, model: LoadedModel, request: messages.Graph) -> dict[str, Any]:
        if model.request.weightless:
            case = model.new_case(request.case)
            with failing_as("not-exportable"), case.placed(Placement("meta")) as inputs:
                exported = export_case(case, inputs)
        else:
            case = (device := self.device_case(model, request.case)).case
            exported = device.exported(request.precision)
        reply = {
            "graph": exported.describe(),
            "inputs": ", ".join(map(tensors.signature, case.inputs())),
        }
        torch.set_float32_matmul_precision(request.precision)
        try:
            with self.bridge.treating(bridge.STUB), attention_scope(request.case.attention):
                text = exported.stablehlo()
        except Exception as error:
            return {**reply, "notLowered": exception_facts(error)}
        if text is None:
            nothing = exception_facts(ProblemError("not-applicable", "The graph computes nothing."))
            return {**reply, "notLowered": nothing}
        with failing_as("environment"):
            Path(request.file).write_text(text)
        return reply


def _traced_step(device: DeviceCase, request: messages.Audit, audit: Audit) -> Step:
    """Stands in for a model that runs on the device only once it is traced."""
    case = device.case
    try:
        with device.placed("strict", request.precision) as inputs:
            tensors.to_host(case.finish(case.step()(inputs), inputs))
    except Exception:
        pass
    else:
        raise ProblemError("environment", "The model runs, but not while it is watched.")
    if request.mode == "export":
        return device.exported(request.precision).step

    def backend(graph: torch.fx.GraphModule, inputs: Any) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            with audit:
                return graph(*args)

        return run

    torch._dynamo.reset()
    return case.step(torch.compile(case.entry, backend=backend, dynamic=False))


def _with_another_shape(model: LoadedModel, request: messages.Time) -> Forward | None:
    """One item fewer, or one more."""
    if not request.change_shape or request.case.parallel or not workload_of(request.case).resizable:
        return None
    size = model.inputs.batch or 2
    try:
        batch = model.resized(size - 1 if size > 1 else 2, model.inputs.length)
    except ProblemError:
        return None
    return model.new_case(request.case, batch)
