"""Times one cell: the first execution from cold, the steady state, and a change of shape."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch

from tpucheck_runner.core import messages, tensors, torchtpu
from tpucheck_runner.core.placement import HOST, Placement
from tpucheck_runner.device.audit import on_device
from tpucheck_runner.device.cell import DEVICE, DeviceCase, device_settings
from tpucheck_runner.ranks import group
from tpucheck_runner.ranks.parallel import own_part
from tpucheck_runner.workloads.forward import ARGUMENT, Forward, Step

MOST_WARMUP_STEPS = 8
FEWEST_SAMPLES, USUAL_SAMPLES, MOST_SAMPLES = 3, 5, 40
# Samples that lie this close together already give a stable median.
CLOSE = 1.1
# Sampling stops after this long, once there are enough samples.
SAMPLING_SECONDS = 1.5


def _milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def _sample(step_ms: Callable[[], float]) -> list[float]:
    samples: list[float] = []
    while len(samples) < FEWEST_SAMPLES or not group.agreed(are_enough(samples)):
        samples.append(step_ms())
    return samples


def are_enough(samples: list[float]) -> bool:
    if sum(samples) < SAMPLING_SECONDS * 1000:
        return len(samples) >= MOST_SAMPLES
    return len(samples) >= USUAL_SAMPLES or max(samples) <= CLOSE * min(samples)


@contextmanager
def _stepping(case: Forward, placement: Placement) -> Iterator[Callable[[Forward, Step], float]]:
    """Weights and inputs are in place before the clock starts, and it stops only when every result
    is there too."""
    on_host = placement is HOST

    def step_ms(called: Forward, step: Step) -> float:
        inputs = called.placed_inputs(placement)
        if not on_host:
            torchtpu.materialize(on_device(inputs, [*map(own_part, case.module.parameters())]))

        def run() -> None:
            results = called.finish(step(inputs), inputs)
            if not on_host:
                torchtpu.materialize(on_device(results))
                torch.accelerator.synchronize()

        group.forget_collectives()
        return _milliseconds(run)

    def from_clean_state(called: Forward, step: Step) -> float:
        with case.installed(placement):
            return step_ms(called, step)

    # A state that grows, or that allows only one call, would make each step another.
    stateful = case.calls == 1 or any(ARGUMENT not in name for name in case.plan.changing)
    with nullcontext() if stateful else case.installed(placement):
        yield from_clean_state if stateful else step_ms


class CellTimer:
    def __init__(self, device: DeviceCase, request: messages.Time) -> None:
        self.device = device
        self.request = request

    def compilations(self) -> int:
        return torchtpu.compilations() + self.device.compiler.graphs

    def measure(self, resized: Forward | None) -> dict[str, Any]:
        device, request = self.device, self.request
        torchtpu.clear_compiled_programs()
        _reset_peak_memory(device.backend)
        step = device.step(request.mode, request.precision)
        with (
            device_settings(request.mode, request.precision, device.attention),
            _stepping(device.case, DEVICE) as step_ms,
        ):
            return self._measure(step, step_ms, resized)

    def _measure(
        self, step: Step, step_ms: Callable[[Forward, Step], float], resized: Forward | None
    ) -> dict[str, Any]:
        case, request = self.device.case, self.request
        before, compiling = self.compilations(), torchtpu.compile_seconds()
        first = {"totalMs": step_ms(case, step)}
        first["compilations"] = self.compilations() - before
        first["compileMs"] = (torchtpu.compile_seconds() - compiling) * 1000

        warmup_steps = 0
        while warmup_steps < MOST_WARMUP_STEPS:
            before, warmup_steps = self.compilations(), warmup_steps + 1
            step_ms(case, step)
            if group.agreed(self.compilations() == before):
                break
        before = self.compilations()
        timing = {
            "first": first,
            "samplesMs": _sample(lambda: step_ms(case, step)),
            "warmupSteps": warmup_steps,
            "recompilations": self.compilations() - before,
            "items": _batch_size(case.inputs()),
            "peakMemoryBytes": _peak_memory(self.device.backend),
        }
        if request.case.parallel and self.device.backend == "cpu":
            timing["collectives"] = group.latest_collectives()
        if request.profile_file is not None:
            with torch.profiler.profile() as profiler:
                step_ms(case, step)
            if group.is_first():
                profiler.export_chrome_trace(request.profile_file)
        if resized is not None:
            before = self.compilations()
            timing["shapeChange"] = {
                "shape": ", ".join(map(tensors.signature, resized.inputs())),
                "totalMs": step_ms(resized, resized.step(self.device.model)),
                "compilations": self.compilations() - before,
            }
        return timing


def time_on_cpu(case: Forward) -> dict[str, Any]:
    with _stepping(case, HOST) as step_ms:
        step_ms(case, case.step())
        return {"samplesMs": _sample(lambda: step_ms(case, case.step()))}


def _batch_size(inputs: Sequence[torch.Tensor]) -> int:
    return next((tensor.shape[0] for tensor in inputs if tensor.ndim), 1)


def _reset_peak_memory(backend: str) -> None:
    if backend == "tpu":
        torch.accelerator.reset_peak_memory_stats()
    else:
        Path("/proc/self/clear_refs").write_text("5")


def _peak_memory(backend: str) -> int:
    """The chip's memory on a TPU; the whole runner process on `cpu`."""
    if backend == "tpu":
        return torch.accelerator.max_memory_allocated()
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024
