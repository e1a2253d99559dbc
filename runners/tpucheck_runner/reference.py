"""Writes one case's reference, float32 run and yardsticks. This process never opens the device."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from tpucheck_runner import messages, tensors
from tpucheck_runner.loaded import PREPARED_FILE, LoadedModel, failing_as
from tpucheck_runner.placement import Placement
from tpucheck_runner.subject import ProblemError
from tpucheck_runner.tensors import Outputs
from tpucheck_runner.workloads.forward import Forward
from tpucheck_runner.yardstick.arithmetic import WIDER, Arithmetic
from tpucheck_runner.yardstick.decisions import Choices, Decider, Policy, any_may_tip, has_kinks
from tpucheck_runner.yardstick.functions import InexactFunctions
from tpucheck_runner.yardstick.products import MatrixUnit

# The error of a large output barely varies between perturbations. That of a small one does, so
# further perturbations are run for the small outputs alone.
SAMPLES = 2
SMALL_OUTPUT_ELEMENTS = 1 << 13
FURTHER_SAMPLES, FURTHER_SAMPLES_IF_COSTLY = 4, 1
# In elements that one run produces or multiplies. A handful of scores, or a loss, is worth more.
COSTLY_ELEMENTS, COSTLY_WHERE_ERRATIC, HANDFUL = 1 << 26, 1 << 30, 64


def write_reference(
    model: LoadedModel, request: messages.Reference, restart_clock: Callable[[], None]
) -> dict[str, Any]:
    case = model.new_case(request.case)
    with failing_as("invalid-reference"):
        return ReferenceWriter(case, request, restart_clock).write()


class ReferenceWriter:
    def __init__(
        self, case: Forward, request: messages.Reference, restart_clock: Callable[[], None]
    ) -> None:
        self.case = case
        self.request = request
        self.restart_clock = restart_clock
        self.placement = Placement(case.module, case.cast)
        self.choices: Choices = {}
        self.opaque_ops: set[str] = set()

    def write(self) -> dict[str, Any]:
        self.case.prepared = self.case.prepare(self.placement)
        self.save(self.case.prepared, PREPARED_FILE)
        plain = self.run(Arithmetic(self.decider("record")))
        _require_same(plain, self.run(Arithmetic()))
        reference, kind = self.best_reference(plain)
        files = {
            "reference": self.save(reference, "reference.safetensors"),
            "float32": self.save(plain, "float32.safetensors"),
        }
        del reference
        yardsticks = {level: self.yardsticks(level, plain) for level in self.request.precisions}
        return {
            **files,
            "kind": kind,
            "outputs": tensors.describe(plain),
            "inputs": ", ".join(tensors.signature(self.case.cast(t)) for t in self.case.inputs),
            "paddingMasks": [mask.int().tolist() for mask in self.case.padding_masks],
            "yardsticks": yardsticks,
            "kinked": has_kinks(self.choices),
            "opaqueOps": sorted(self.opaque_ops),
        }

    def decider(self, policy: Policy) -> Decider:
        return Decider(self.choices, policy, self.case.training)

    def run(self, arithmetic: Arithmetic, placement: Placement | None = None) -> Outputs:
        self.restart_clock()
        with self.case.placed(placement or self.placement) as inputs:
            with arithmetic.applied():
                results = self.case.finish(self.case.step()(inputs))
            return tensors.to_host(results)

    def save(self, outputs: Outputs, name: str) -> str:
        with failing_as("environment"):
            tensors.save(outputs, Path(self.request.case.folder, name))
        return name

    def best_reference(self, plain: Outputs) -> tuple[Outputs, str]:
        def widen(tensor: torch.Tensor) -> torch.Tensor:
            return self.case.cast(tensor).to(WIDER.get(tensor.dtype, tensor.dtype))

        placement = Placement(self.case.module, widen)
        for override_casts in (True, False):
            arithmetic = Arithmetic(self.decider("hold"), widen=override_casts)
            try:
                with _float64_by_default(), _eager_experts(self.case.module):
                    wide = _aligned(self.run(arithmetic, placement), plain)
            except Exception:
                traceback.print_exc()
                continue
            if not any(_blew_up(wide[name], plain[name]) for name in plain):
                return wide, "float64" if arithmetic.narrowest_bits == 64 else "mixed"
        if self.case.bfloat16:
            placement = Placement(self.case.module, lambda t: self.case.cast(t).to(t.dtype))
            return _aligned(self.run(Arithmetic(self.decider("hold")), placement), plain), "float32"
        return plain, "float32"

    def yardsticks(self, precision: messages.Precision, plain: Outputs) -> dict[str, Any]:
        # The first has exact functions, so its noise shows which choices a product feeds.
        first = Arithmetic(self.decider("measure"), MatrixUnit(precision, 0))
        exact = _aligned(self.run(first), plain)
        self.opaque_ops |= first.opaque_ops
        files: dict[str, Any] = {"samples": [self.save(exact, f"{precision}-0.safetensors")]}
        small = [name for name, tensor in plain.items() if tensor.numel() <= SMALL_OUTPUT_ELEMENTS]
        erratic = any(tensor.numel() < HANDFUL for tensor in plain.values())
        costly = first.elements > (COSTLY_WHERE_ERRATIC if erratic else COSTLY_ELEMENTS)
        further = FURTHER_SAMPLES_IF_COSTLY if costly else FURTHER_SAMPLES
        varies = first.products or self.request.function_errors
        files["further"] = {"samples": [], "outputs": small}
        for seed in range(1, SAMPLES + further * bool(small) if varies else 1):
            functions = InexactFunctions(self.request.function_errors, seed)
            arithmetic = Arithmetic(self.decider("widen"), MatrixUnit(precision, seed), functions)
            outputs = _aligned(self.run(arithmetic), plain)
            kept = outputs if seed < SAMPLES else {name: outputs[name] for name in small}
            group = files if seed < SAMPLES else files["further"]
            group["samples"].append(self.save(kept, f"{precision}-{seed}.safetensors"))
        tipped = self.tipped(precision, exact) if any_may_tip(self.choices) else None
        return {**files, "tipped": tipped}

    def tipped(self, precision: messages.Precision, untipped: Outputs) -> str | None:
        try:
            outputs = self.run(Arithmetic(self.decider("tip"), MatrixUnit(precision, 0)))
        except Exception:
            # Tipped choices can contradict each other. Without this run nothing is excused.
            traceback.print_exc()
            return None
        comparable = {
            name: outputs[name] if name in outputs and outputs[name].shape == base.shape else base
            for name, base in untipped.items()
        }
        if not _differing(untipped, comparable):
            return None
        return self.save(comparable, f"{precision}-tipped.safetensors")


def _differing(first: Outputs, second: Outputs) -> list[str]:
    def same(a: torch.Tensor, b: torch.Tensor) -> bool:
        return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())

    shared = first.keys() & second.keys()
    return [n for n in {**first, **second} if n not in shared or not same(first[n], second[n])]


def _require_same(first: Outputs, second: Outputs) -> None:
    if changed := _differing(first, second):
        message = (
            f"Two float32 runs on PyTorch's CPU differ in {changed[0]}. Seed the model's noise."
        )
        raise ProblemError("unstable-reference", message)


def _aligned(outputs: Outputs, plain: Outputs) -> Outputs:
    """Makes a wider run comparable: `finfo.min` as a fill value depends on the dtype."""
    if {n: t.shape for n, t in outputs.items()} != {n: t.shape for n, t in plain.items()}:
        raise ProblemError("unstable-reference", "Rounding changes the shapes of the outputs.")
    for name, wide in outputs.items():
        narrow = plain[name]
        if narrow.is_floating_point() and wide.dtype != narrow.dtype:
            largest = torch.finfo(narrow.dtype).max
            narrow = narrow.to(wide.dtype)
            is_fill = (wide.abs() > largest) & wide.isfinite() & narrow.isfinite()
            outputs[name] = torch.where(is_fill & (narrow.abs() > largest / 2**16), narrow, wide)
    return outputs


def _blew_up(wide: torch.Tensor, plain: torch.Tensor) -> bool:
    """Some models multiply by a mask's fill value, which only float32's range survives."""
    if not plain.is_floating_point() or not plain.numel() or not plain.isfinite().all():
        return False
    largest = float(plain.abs().max())
    return largest > 0 and not float(wide.abs().max()) < largest * 2**20


@contextmanager
def _float64_by_default() -> Iterator[None]:
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextmanager
def _eager_experts(module: torch.nn.Module) -> Iterator[None]:
    """transformers' grouped expert product has no float64 kernel."""
    configs = {id(config): config for m in module.modules() if (config := vars(m).get("config"))}
    name = "_experts_implementation_internal"
    before = [(c, getattr(c, name)) for c in configs.values() if getattr(c, name, None)]
    for config, _ in before:
        setattr(config, name, "eager")
    try:
        yield
    finally:
        for config, implementation in before:
            setattr(config, name, implementation)
