"""Writes one case's reference, float32 run and yardsticks. This process never opens the device."""

import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from tpucheck_runner.core import messages, tensors
from tpucheck_runner.core.placement import HOST, Placement
from tpucheck_runner.core.subject import ProblemError
from tpucheck_runner.core.tensors import Outputs
from tpucheck_runner.inputs.problems import failing_as, is_out_of_memory
from tpucheck_runner.reference.arithmetic import Arithmetic
from tpucheck_runner.reference.choices import (
    Choices,
    Tip,
    any_may_tip,
    forget_rounding,
    has_kinks,
    relative_roundings,
)
from tpucheck_runner.reference.decisions import Decider, Policy
from tpucheck_runner.reference.draw_audit import DrawAudit
from tpucheck_runner.reference.draws import Replay, draws_any
from tpucheck_runner.reference.float64 import (
    Distances,
    aligned,
    blew_up,
    distance,
    eager_experts,
    float64_by_default,
    is_as_near,
    is_near,
)
from tpucheck_runner.reference.functions import InexactFunctions
from tpucheck_runner.reference.other_function import SUSPECT, outputs_of_another_function
from tpucheck_runner.reference.other_rounding import OtherRounding, Rule, at_random
from tpucheck_runner.reference.own_dtypes import OwnDtypes
from tpucheck_runner.reference.products import MatrixUnit, ShakenUnit
from tpucheck_runner.reference.undefined import padded_rows, undefined_rows
from tpucheck_runner.workloads.forward import Forward
from tpucheck_runner.workloads.loaded import DRAWS_FILE, LoadedModel, save_preparation

# The error of a large output barely varies between perturbations. That of a small one does, so
# further perturbations are run for the small outputs alone.
SMALL_OUTPUT_ELEMENTS = 1 << 13
FURTHER_SAMPLES, FURTHER_SAMPLES_IF_COSTLY = 4, 1
# In elements that one call produces or multiplies. A handful of scores, or a loss, is worth more.
COSTLY_ELEMENTS, COSTLY_WHERE_ERRATIC, HANDFUL = 1 << 26, 1 << 30, 64
# With the first turn, these reach every candidate of a tie among up to seven.
FURTHER_TURNS = (-1, 2, -2, 3, -3)
# Each shows only every other row that hangs on two ties. Large outputs would fill the disk.
MIXTURES, MIXTURES_IF_LARGE, LARGE_ELEMENTS = 20, 8, 1 << 22
# Over all calls. Training a model of ten thousand weights stays within it.
MOST_OUTPUTS = 50_000


def prepare_case(model: LoadedModel, key: messages.Case) -> dict[str, Any]:
    case = model.new_case(key)
    with failing_as("invalid-reference"):
        case.prepare()
        draws = draws_any(lambda watch: case.observe(HOST, watch=lambda _: watch))
    save_preparation(case, Path(key.folder))
    return {"draws": draws}


def write_reference(
    model: LoadedModel, request: messages.Reference, restart_clock: Callable[[], None]
) -> dict[str, Any]:
    case = model.prepared_case(request.case)
    with failing_as("invalid-reference"):
        return ReferenceWriter(case, request, restart_clock).write()


class ReferenceWriter:
    def __init__(
        self, case: Forward, request: messages.Reference, restart_clock: Callable[[], None]
    ) -> None:
        self.case = case
        self.request = request
        self.restart_clock = restart_clock
        self.choices: Choices = {}
        self.opaque_ops: set[str] = set()
        folder = Path(request.case.folder)
        self.draws = load_file(folder / DRAWS_FILE) if request.device_draws else None
        self.audit = DrawAudit(self.draws or {})
        recording = Arithmetic(self.decider("record"))
        self.own_dtypes = OwnDtypes()
        with self.own_dtypes.recorded():
            self.plain = self.run(recording, audit=self.audit)
        self.attends = recording.attends
        if case.dtype != "float32" and self.choices and recording.products:
            self.mark_what_products_feed()

    def write(self) -> dict[str, Any]:
        plain = self.plain
        if len(plain) > MOST_OUTPUTS:
            message = f"Its calls give {len(plain):,} tensors, and the limit is {MOST_OUTPUTS:,}."
            raise ProblemError("too-large", message)
        _require_same(plain, self.run(Arithmetic()))
        reference, kind = self.best_reference()
        undefined = self.undefined(reference)
        rerounded = self.of_another_function(reference)
        reference |= {name: plain[name].to(reference[name].dtype) for name in rerounded}
        files = {
            "reference": self.save(reference, "reference"),
            "float32": self.save(plain | rerounded, "float32"),
            "undefined": self.save(undefined, "undefined"),
            "kind": "mixed" if rerounded and kind == "float64" else kind,
        }
        del reference, rerounded
        return {
            **files,
            "outputs": tensors.describe(plain),
            "inputs": ", ".join(map(tensors.signature, self.case.inputs())),
            "calls": self.case.calls,
            "yardsticks": {level: self.yardsticks(level) for level in self.request.precisions},
            "tpuFunctions": self.with_tpu_functions(),
            "opaqueOps": sorted(self.opaque_ops),
            "attends": self.attends,
            "implausibleDraws": self.audit.implausible(),
            "unrepeatedDraw": next(iter(self.audit.unrepeated), None),
        }

    def decider(self, policy: Policy | Tip) -> Decider:
        return Decider(self.choices, policy, self.case.training)

    def yardstick(
        self, policy: Policy | Tip, precision: messages.Precision, seed: int = 0
    ) -> Arithmetic:
        """Seed 0 has exact functions, so that its noise shows which choices a product feeds."""
        request = self.request
        unit = MatrixUnit(precision, seed, request.rounds_vector_products)
        functions = InexactFunctions(request.function_errors, seed) if seed else None
        return Arithmetic(self.decider(policy), unit, functions, attention=request.case.attention)

    def run(
        self,
        arithmetic: Arithmetic | None,
        placement: Placement = HOST,
        audit: DrawAudit | None = None,
    ) -> Outputs:
        """With no arithmetic, PyTorch runs as it does for anyone, with its fused kernels."""
        self.restart_clock()
        replay = None if self.draws is None else Replay(self.draws, audit)

        @contextmanager
        def watch(call: int) -> Iterator[None]:
            with replay or nullcontext(), arithmetic.applied() if arithmetic else nullcontext():
                yield

        return self.case.observe(placement, watch=watch)

    def save(self, outputs: Outputs, stem: str, only: Collection[str] | None = None) -> str:
        kept = outputs if only is None else {name: outputs[name] for name in only}
        with failing_as("environment"):
            tensors.save(kept, Path(self.request.case.folder, f"{stem}.safetensors"))
        return f"{stem}.safetensors"

    def best_reference(self) -> tuple[Outputs, str]:
        if found := self.nearest_in_float64():
            return found
        forget_rounding(self.choices)
        if self.case.dtype != "float32":
            outputs = self.run(Arithmetic(self.decider("hold")), Placement(bits=32))
            return aligned(outputs, self.plain), "float32"
        return self.plain, "float32"

    def nearest_in_float64(self) -> tuple[Outputs, str] | None:
        """The model is told its own dtypes only where that may matter, since it can mislead."""
        found = self.untold_in_float64()
        if not self.own_dtypes.were_asked:
            return found
        untold = self.distances(found[0]) if found else None
        if untold is not None and is_near(untold):
            return found
        # Each may be several times the size of the weights.
        del found
        with self.own_dtypes.told():
            told = self.in_float64()
        if told and is_as_near(self.distances(told[0]), untold):
            return told
        del told
        return None if untold is None else self.untold_in_float64()

    def untold_in_float64(self) -> tuple[Outputs, str] | None:
        return self.in_float64() or self.in_float64(override_casts=False)

    def distances(self, wide: Outputs) -> Distances:
        """Also at each choice: the run is held to those, so its outputs hide what went in."""
        at_outputs = [distance(wide[name], plain) for name, plain in self.plain.items()]
        return at_outputs + relative_roundings(self.choices)

    def in_float64(self, override_casts: bool = True) -> tuple[Outputs, str] | None:
        arithmetic = Arithmetic(self.decider("exact"), widen=override_casts)
        try:
            with float64_by_default(), eager_experts(self.case.module):
                wide = aligned(self.run(arithmetic, Placement(bits=64)), self.plain)
        except Exception as error:
            _unless_out_of_memory(error)
            return None
        if any(blew_up(wide[name], plain) for name, plain in self.plain.items()):
            return None
        return wide, "float64" if arithmetic.narrowest_bits == 64 else "mixed"

    def of_another_function(self, wide: Outputs) -> Outputs:
        if all(each <= SUSPECT[self.case.dtype] for each in self.distances(wide)):
            return {}
        return outputs_of_another_function(wide, self.plain, self.choices, self.rounded_otherwise)

    def rounded_otherwise(self, policy: Policy, rule: Rule) -> Outputs | None:
        try:
            return aligned(self.run(OtherRounding(self.decider(policy), rule)), self.plain)
        except Exception as error:
            _unless_out_of_memory(error)
            return None

    def undefined(self, reference: Outputs) -> Outputs:
        # No fast path runs where gradients are taken.
        fused = {} if self.case.training else self.run(None)
        marks = {}
        for name, plain in self.plain.items():
            padded = padded_rows(plain, self.case.padding_masks(name))
            rows = undefined_rows(name, reference[name], plain, fused.get(name), padded)
            if rows is not None:
                marks[name] = rows
        return marks

    def with_tpu_functions(self) -> str | None:
        """Exact products and a TPU's own exp, log and tanh: what precision advice allows for."""
        functions = InexactFunctions(self.request.tpu_function_errors, seed=0)
        if not self.request.tpu_function_errors:
            return None
        try:
            outputs = self.run(Arithmetic(self.decider("hold"), functions=functions))
            outputs = aligned(outputs, self.plain)
        except Exception as error:
            # The model's own assertions may refuse these errors, and no verdict rests on them.
            _unless_out_of_memory(error)
            return None
        return self.save(outputs, "functions") if functions.disturbed else None

    def yardsticks(self, precision: messages.Precision) -> dict[str, Any]:
        first = self.yardstick("measure", precision)
        exact = aligned(self.run(first), self.plain)
        self.opaque_ops |= first.opaque_ops
        elements = first.elements // self.case.calls
        samples = [self.save(exact, f"{precision}-0")]
        small = [name for name, t in exact.items() if t.numel() <= SMALL_OUTPUT_ELEMENTS]
        erratic = any(tensor.numel() < HANDFUL for tensor in exact.values())
        costly = elements > (COSTLY_WHERE_ERRATIC if erratic else COSTLY_ELEMENTS)
        seeds = range((FURTHER_SAMPLES_IF_COSTLY if costly else FURTHER_SAMPLES) if small else 0)
        further: list[str] = []
        if first.products or self.request.function_errors:
            samples.append(self.perturbed(precision, 1))
            further += [self.perturbed(precision, 2 + seed, small) for seed in seeds]
        if erratic and not first.products:
            further += self.in_place_of_products(precision, seeds, small)
        return {
            "samples": samples,
            "further": {"samples": further, "outputs": small},
            **self.ties(precision, exact, costly=elements > COSTLY_ELEMENTS),
        }

    def mark_what_products_feed(self) -> None:
        """In bfloat16 a yardstick mostly lands on the recorded values, though a device need not.

        Float32 comes first, since bfloat16 rounds away much of a shake, as after a sigmoid.
        """
        for placement in (Placement(bits=32), HOST):
            try:
                self.run(Arithmetic(self.decider("shake"), ShakenUnit(1)), placement)
                self.run(Arithmetic(self.decider("mark"), ShakenUnit(-1)), placement)
                return
            except Exception as error:
                _unless_out_of_memory(error)

    def perturbed(
        self, precision: messages.Precision, seed: int, only: Collection[str] | None = None
    ) -> str:
        arithmetic = self.yardstick("widen", precision, seed)
        return self.save(aligned(self.run(arithmetic), self.plain), f"{precision}-{seed}", only)

    def in_place_of_products(
        self, precision: messages.Precision, seeds: range, only: Collection[str]
    ) -> list[str]:
        """With no product to perturb, every yardstick would share one run's luck in rounding."""
        return [
            self.save(outputs, f"{precision}-rounded{seed}", only)
            for seed in seeds
            if (outputs := self.rounded_otherwise("hold", at_random(seed)))
            # As where a cosine is rounded past one, before `acos`.
            and all(outputs[name].isfinite().equal(self.plain[name].isfinite()) for name in only)
        ]

    def ties(self, precision: messages.Precision, exact: Outputs, costly: bool) -> dict[str, Any]:
        """The outputs with every near tie tipped, and where affordable each other way it can go."""
        tipped = self.tipped(precision, exact, Tip()) if any_may_tip(self.choices) else exact
        moved = [] if tipped is exact else _differing(exact, tipped)
        if not moved:
            ties: dict[str, list[str]] = {"outputs": [], "candidates": [], "mixtures": []}
            return {"tipped": None, "kinked": False, "ties": ties}
        kinked = has_kinks(self.choices)
        if costly or kinked:
            moved = [name for name in moved if not exact[name].is_floating_point()]
        candidates, mixtures = [], []
        for turn in FURTHER_TURNS if moved else ():
            outputs = self.tipped(precision, exact, Tip(turn))
            if turn == -1 and not _differing(tipped, outputs):
                # Both ways round are the same, so every tie is between two.
                break
            candidates.append(self.save(outputs, f"{precision}-turn{turn}", moved))
        is_large = sum(exact[name].numel() for name in moved) > LARGE_ELEMENTS
        for seed in range((MIXTURES_IF_LARGE if is_large else MIXTURES) if moved else 0):
            outputs = self.tipped(precision, exact, Tip(1, torch.Generator().manual_seed(seed)))
            mixtures.append(self.save(outputs, f"{precision}-mixture{seed}", moved))
        return {
            "tipped": self.save(tipped, f"{precision}-tipped"),
            "kinked": kinked,
            "ties": {"outputs": moved, "candidates": candidates, "mixtures": mixtures},
        }

    def tipped(self, precision: messages.Precision, untipped: Outputs, tip: Tip) -> Outputs:
        try:
            outputs = self.run(self.yardstick(tip, precision))
        except Exception as error:
            # Tipped choices can contradict each other. Without this run nothing is excused.
            _unless_out_of_memory(error)
            return untipped
        return {
            name: outputs[name] if name in outputs and outputs[name].shape == base.shape else base
            for name, base in untipped.items()
        }


def _unless_out_of_memory(error: Exception) -> None:
    """A weaker reference must come from the model, never from the state of the machine."""
    if is_out_of_memory(error):
        raise error
    traceback.print_exception(error)


def _differing(first: Outputs, second: Outputs) -> list[str]:
    def same(a: torch.Tensor, b: torch.Tensor) -> bool:
        return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())

    shared = first.keys() & second.keys()
    return [n for n in {**first, **second} if n not in shared or not same(first[n], second[n])]


def _require_same(first: Outputs, second: Outputs) -> None:
    if changed := _differing(first, second):
        message = f"Two seeded float32 runs on PyTorch's CPU differ in {changed[0]}."
        raise ProblemError("unstable-reference", message)
