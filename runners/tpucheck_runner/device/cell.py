"""Runs one case on the device, in any mode at any precision."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.utils import counters
from torch.nn.attention import SDPBackend, sdpa_kernel

from tpucheck_runner import tensors, torchtpu
from tpucheck_runner.device.export import Exported, export_case
from tpucheck_runner.device.failures import summarize
from tpucheck_runner.messages import Mode, Precision
from tpucheck_runner.placement import Placement
from tpucheck_runner.subject import ProblemError
from tpucheck_runner.workloads.forward import Forward, Model, Step

# The `dynamic` variant compiles for any batch up to this size.
DYNAMIC_BATCH_BOUND = 8


@contextmanager
def device_settings(backend: str, mode: Mode, precision: Precision) -> Iterator[None]:
    torchtpu.forbid_cpu_fallback()
    torch.set_float32_matmul_precision(precision)
    with ExitStack() as scopes:
        scopes.enter_context(torchtpu.eager_mode(mode))
        # The default attention is a Mosaic kernel, which only a TPU can run.
        if backend == "cpu":
            scopes.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield


@dataclass
class CountingBackend:
    """TorchTPU's own torch.compile backend, with a count of what goes through it."""

    graphs: int = 0
    launches: int = 0

    def compile(self, module: Callable[..., Any]) -> Callable[..., Any]:
        # Otherwise Dynamo would serve the program of another precision.
        torch._dynamo.reset()
        counters.clear()
        return torch.compile(module, backend=self, dynamic=False)

    def __repr__(self) -> str:
        # Dynamo names the backend in its errors.
        return "tpu"

    def __call__(self, graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        compiled = torch._dynamo.lookup_backend("tpu")(graph, inputs)
        self.graphs += 1

        def launch(*args: Any) -> Any:
            self.launches += 1
            return compiled(*args)

        return launch


class DeviceCase:
    def __init__(self, case: Forward, backend: str, dynamic_batch: bool = False) -> None:
        self.case = case
        self.backend = backend
        self.dynamic_batch = dynamic_batch
        self.placement = Placement(case.module, lambda t: case.cast(t).to(torchtpu.DEVICE))
        self.compiler = CountingBackend()
        # The module as the latest step calls it, compiled or not.
        self.model: Model = case.module
        self._exported: Exported | Exception | None = None

    @contextmanager
    def placed(
        self, mode: Mode, precision: Precision, other_inputs: Forward | None = None
    ) -> Iterator[list[torch.Tensor]]:
        case = other_inputs or self.case
        with device_settings(self.backend, mode, precision), case.placed(self.placement) as inputs:
            yield inputs

    def exported(self, precision: Precision) -> Exported:
        """Exported once, so that the graph that runs is the one that is stored."""
        if self._exported is None:
            try:
                with self.placed("export", precision) as inputs:
                    self._exported = export_case(self.case, inputs)
            except Exception as error:
                self._exported = self._whose_failure(error, "export")
        if isinstance(self._exported, Exception):
            raise self._exported
        return self._exported

    def step(self, mode: Mode, precision: Precision) -> Step:
        self.compiler = CountingBackend()
        if mode == "export":
            return self.exported(precision).step
        module = self.case.module
        self.model = self.compiler.compile(module) if mode == "compile" else module
        return self.case.step(self.model)

    def execute(
        self, mode: Mode, precision: Precision, step: Step
    ) -> tuple[tensors.Outputs, dict[str, Any]]:
        try:
            with self.placed(mode, precision) as inputs:
                if self.dynamic_batch:
                    _mark_batch_dynamic(inputs)
                launches, compilations = torchtpu.program_launches(), torchtpu.compilations()
                results = self.case.finish(step(inputs))
                outputs = tensors.to_host(results)
                fallback_enabled = torchtpu.cpu_fallback_enabled()
        except torch._dynamo.exc.TorchDynamoException as error:
            if (problem := self._whose_failure(error, "compile")) is error:
                raise
            raise problem from error
        proof = {
            "executions": torchtpu.program_launches() - launches + self.compiler.launches,
            "compilations": torchtpu.compilations() - compilations + self.compiler.graphs,
        }
        if mode == "compile":
            proof |= {
                "graphs": self.compiler.graphs,
                "graphBreaks": sum(counters["graph_break"].values()),
            }
        return outputs, {"proof": proof, "fallbackEnabled": fallback_enabled}

    def _whose_failure(self, error: Exception, mode: Mode) -> Exception:
        """Where PyTorch fails in the same way on its own CPU, TorchTPU is not to blame."""
        try:
            with self.case.placed(Placement(self.case.module, self.case.cast)) as inputs:
                if mode == "export":
                    export_case(self.case, inputs)
                else:
                    torch._dynamo.reset()
                    compiled = torch.compile(self.case.module, backend="aot_eager", dynamic=False)
                    self.case.compute(compiled, inputs)
        except Exception as on_cpu:
            reason = "not-exportable" if mode == "export" else "not-compiled"
            return ProblemError(reason, f"PyTorch cannot {mode} this model: {summarize(on_cpu)}")
        return error


def _mark_batch_dynamic(inputs: Sequence[torch.Tensor]) -> None:
    for tensor in inputs:
        if tensor.ndim and tensor.shape[0] == inputs[0].shape[0]:
            torch._dynamo.mark_dynamic(tensor, 0, min=2, max=DYNAMIC_BATCH_BOUND)
