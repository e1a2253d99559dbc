"""Times one cell: the first execution from cold, the steady state, and a change of shape."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from tpucheck_runner import messages, tensors, torchtpu
from tpucheck_runner.device.audit import on_device
from tpucheck_runner.device.cell import DeviceCase
from tpucheck_runner.placement import Placement
from tpucheck_runner.workloads.forward import Forward, Step

MOST_WARMUP_STEPS = 8
FEWEST_SAMPLES, MOST_SAMPLES = 5, 40
# Sampling stops after this long, once there are enough samples.
SAMPLING_SECONDS = 1.5


def _milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def _sample(step_ms: Callable[[], float]) -> list[float]:
    samples: list[float] = []
    while len(samples) < FEWEST_SAMPLES or (
        len(samples) < MOST_SAMPLES and sum(samples) < SAMPLING_SECONDS * 1000
    ):
        samples.append(step_ms())
    return samples


class CellTimer:
    def __init__(self, device: DeviceCase, request: messages.Time) -> None:
        self.device = device
        self.request = request

    def compilations(self) -> int:
        return torchtpu.compilations() + self.device.compiler.graphs

    def step_ms(self, case: Forward, step: Step) -> float:
        """Weights and inputs are on the device before the clock starts, and it stops only when
        every result is there too."""
        request = self.request
        with self.device.placed(request.mode, request.precision, case) as inputs:
            torchtpu.materialize(inputs)

            def run() -> None:
                torchtpu.materialize(on_device(case.finish(step(inputs))))
                torch.accelerator.synchronize()

            return _milliseconds(run)

    def measure(self, resized: Forward | None) -> dict[str, Any]:
        case, request = self.device.case, self.request
        torchtpu.clear_compiled_programs()
        _reset_peak_memory(self.device.backend)
        step = self.device.step(request.mode, request.precision)
        before, compiling = self.compilations(), torchtpu.compile_seconds()
        first = {"totalMs": self.step_ms(case, step)}
        first["compilations"] = self.compilations() - before
        first["compileMs"] = (torchtpu.compile_seconds() - compiling) * 1000

        warmup_steps = 0
        while warmup_steps < MOST_WARMUP_STEPS:
            before, warmup_steps = self.compilations(), warmup_steps + 1
            self.step_ms(case, step)
            if self.compilations() == before:
                break
        before = self.compilations()
        timing = {
            "first": first,
            "samplesMs": _sample(lambda: self.step_ms(case, step)),
            "warmupSteps": warmup_steps,
            "recompilations": self.compilations() - before,
            "items": _batch_size(case.inputs),
            "peakMemoryBytes": _peak_memory(self.device.backend),
        }
        if request.profile_file is not None:
            with torch.profiler.profile() as profiler:
                self.step_ms(case, step)
            profiler.export_chrome_trace(request.profile_file)
        if resized is not None:
            before = self.compilations()
            timing["shapeChange"] = {
                "shape": ", ".join(map(tensors.signature, resized.inputs)),
                "totalMs": self.step_ms(resized, resized.step(self.device.model)),
                "compilations": self.compilations() - before,
            }
        return timing


def time_on_cpu(case: Forward) -> dict[str, Any]:
    placement = Placement(case.module, case.cast)

    def step_ms() -> float:
        with case.placed(placement) as inputs:
            return _milliseconds(lambda: case.finish(case.step()(inputs)))

    step_ms()
    return {"samplesMs": _sample(step_ms)}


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
