"""Runs one case on the device, in any mode at any precision."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.utils import counters
from torch.nn.attention import SDPBackend, sdpa_kernel

from tpucheck_runner.core import tensors, torchtpu
from tpucheck_runner.core.exceptions import UntraceableError
from tpucheck_runner.core.messages import Attention, Mode, Precision
from tpucheck_runner.core.placement import HOST, Placement
from tpucheck_runner.device.export import Exported, export_case
from tpucheck_runner.workloads.forward import Forward, Model, Step

DEVICE = Placement(torchtpu.DEVICE)


def attention_scope(attention: Attention) -> AbstractContextManager[Any]:
    return sdpa_kernel(SDPBackend.MATH) if attention == "math" else nullcontext()


@contextmanager
def device_settings(
    mode: Mode, precision: Precision, attention: Attention = "default"
) -> Iterator[None]:
    torchtpu.forbid_cpu_fallback()
    torch.set_float32_matmul_precision(precision)
    with torchtpu.eager_mode(mode), attention_scope(attention):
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
    def __init__(self, case: Forward, backend: str, attention: Attention) -> None:
        self.case = case
        self.backend = backend
        self.attention = attention
        self._compilations_by_call: list[int] = []
        self.compiler = CountingBackend()
        # The module as the latest step calls it, compiled or not.
        self.model: Model = case.module
        self._exported: Exported | Exception | None = None

    @contextmanager
    def placed(
        self, mode: Mode, precision: Precision, call: int = 0
    ) -> Iterator[list[torch.Tensor]]:
        with (
            device_settings(mode, precision, self.attention),
            self.case.placed(DEVICE, call) as inputs,
        ):
            yield inputs

    def exported(self, precision: Precision) -> Exported:
        """Exported once, so that the graph that runs is the one that is stored."""
        if self._exported is None:
            try:
                with self._checked_on_cpu("export"), self.placed("export", precision) as inputs:
                    self._exported = export_case(self.case, inputs)
            except Exception as error:
                self._exported = error
        if isinstance(self._exported, Exception):
            raise self._exported
        assert self._exported is not None
        return self._exported

    def step(self, mode: Mode, precision: Precision) -> Step:
        self.compiler = CountingBackend()
        if mode == "export":
            return self.exported(precision).step
        module = self.case.entry
        with self._checked_on_cpu(mode):
            self.model = self.compiler.compile(module) if mode == "compile" else module
        self._compilations_by_call = []
        return self.case.step(self._counted_call if self.case.batch_bound else self.model)

    def _counted_call(self, *args: Any, **kwargs: Any) -> Any:
        before = self._counts()["compilations"]
        result = self.model(*args, **kwargs)
        self._compilations_by_call.append(self._counts()["compilations"] - before)
        return result

    def execute(
        self, mode: Mode, precision: Precision, step: Step
    ) -> tuple[tensors.Outputs, dict[str, Any]]:
        proof: Counter[str] = Counter()

        @contextmanager
        def counting(call: int) -> Iterator[None]:
            proof.subtract(self._counts())
            yield
            proof.update(self._counts())

        with self._checked_on_cpu(mode), device_settings(mode, precision, self.attention):
            outputs = self.case.observe(DEVICE, step, counting)
            fallback_enabled = torchtpu.cpu_fallback_enabled()
        if mode == "compile":
            proof.update(
                graphs=self.compiler.graphs, graphBreaks=sum(counters["graph_break"].values())
            )
        if self.case.batch_bound:
            proof["recompilations"] = sum(self._compilations_by_call[1:])
        return outputs, {"proof": proof, "fallbackEnabled": fallback_enabled}

    def _counts(self) -> dict[str, int]:
        return {
            "executions": torchtpu.program_launches() + self.compiler.launches,
            "compilations": torchtpu.compilations() + self.compiler.graphs,
        }

    def traced_on_cpu(self, mode: Mode) -> tensors.Outputs:
        """The same tracing with no TorchTPU in it."""
        case = self.case
        if mode == "export":
            with case.placed(HOST) as inputs:
                step: Step = export_case(case, inputs).step
        else:
            torch._dynamo.reset()
            step = case.step(torch.compile(case.entry, backend="aot_eager", dynamic=False))
        return case.observe(HOST, step)

    @contextmanager
    def _checked_on_cpu(self, mode: Mode) -> Iterator[None]:
        """Adds to an exception that PyTorch cannot trace the model on its own CPU either."""
        try:
            yield
        except Exception as error:
            if mode not in ("compile", "export"):
                raise
            try:
                self.traced_on_cpu(mode)
            except Exception as on_cpu:
                raise UntraceableError(mode, on_cpu) from error
            raise
