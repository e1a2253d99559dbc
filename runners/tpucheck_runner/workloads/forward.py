from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from tpucheck_runner.core.arguments import Arguments, converted
from tpucheck_runner.core.objects import tensors_within
from tpucheck_runner.core.placement import HOST, Placement, installed, state_of
from tpucheck_runner.core.subject import Batch, Subject
from tpucheck_runner.core.tensors import Outputs, flatten, to_host
from tpucheck_runner.workloads import changes
from tpucheck_runner.workloads.calls import PREFIXES, call_of
from tpucheck_runner.workloads.other_values import VARIATIONS, other_values

Model = Callable[..., Any]
# Takes the case's input tensors, and gives its named results.
Step = Callable[[Sequence[torch.Tensor]], dict[str, Any]]
# Entered around each call, with the call's number.
Watch = Callable[[int], AbstractContextManager[Any]]

# Dynamo compiles a batch of one by itself.
SMALLEST_BATCH = 2
ARGUMENT = "argument:"
PADDING_MASK = "attention_mask"


@dataclass
class Plan:
    """What the reference's process chose. Every other run is given the same."""

    # Which of `VARIATIONS` the second call gets. None where the model cannot be called again.
    variation: int | None = None
    # The tensors that the calls change on PyTorch's CPU.
    changing: list[str] = field(default_factory=list)
    # The positions of the inputs whose gradients are taken.
    differentiated: list[int] = field(default_factory=list)
    # Whether a third call leaves those inputs without, as training does with its data.
    third_call: bool = False
    # Whether a decoder is handed its cache or its encoder's outputs, since it gives none back.
    hands_over: bool = False


class Forward:
    """Two calls of the model, the second on other values. The other workloads build on this."""

    training = False
    # Whether it can run on a batch of another size with no reference of its own.
    resizable = True
    # Set where one compiled program is to serve every batch up to this size.
    batch_bound: int | None = None
    # Set for a workload that takes `--steps`.
    steps: int | None = None

    def __init__(self, subject: Subject, batch: Batch, seed: int, dtype: str = "float32") -> None:
        self.subject = subject
        self.module = subject.module
        self.seed = seed
        self.dtype = dtype
        batch = self.adapted(batch)
        self._masks = batch.padding_masks
        self.arguments = Arguments(subject.module, batch.args, batch.kwargs)
        self.plan = Plan()
        # Tensors that `prepare` chose, such as the tokens to force.
        self.prepared: Outputs = {}

    def adapted(self, batch: Batch) -> Batch:
        """The loader's batch, as this workload takes it."""
        return batch

    @property
    def calls(self) -> int:
        return 1 if self.plan.variation is None else 2 + self.plan.third_call

    @property
    def entry(self) -> Model:
        """What is called, or compiled."""
        return self.module

    def has_unused(self) -> bool:
        """Whether a step of training leaves a weight without a gradient."""
        return False

    def laid_out(self, values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(like).copy_(values.to(like.dtype))

    def once_placed(self, placement: Placement) -> None:
        """The weights are on their device, and no optimiser has seen them yet."""

    def prefix(self, call: int) -> str:
        return PREFIXES[call]

    def state(self) -> dict[str, torch.Tensor]:
        """The tensors in which a call's changes are sought."""
        return state_of(self.subject)

    def inputs(self, call: int = 0) -> list[torch.Tensor]:
        """On the CPU, in the case's dtype."""
        given = list(self.arguments.tensors.values())
        if call % 2 and self.plan.variation is not None:
            given = other_values(given, self.plan.variation)
            given = [
                self.other_padding(tensor) if name == PADDING_MASK else tensor
                for name, tensor in zip(self.arguments.tensors, given, strict=True)
            ]
        return converted([*given, *self.further_inputs()], self._cast)

    def batched(self) -> list[int]:
        """The positions of the inputs that have a row for each item."""
        rows = {i: len(t) for i, t in enumerate(self.arguments.tensors.values()) if t.ndim}
        return [position for position, count in rows.items() if count == rows[min(rows)]]

    def further_inputs(self) -> list[torch.Tensor]:
        return []

    def padding_masks(self, output: str) -> list[torch.Tensor]:
        """Those of the call that gave this output."""
        if call_of(output) % 2 == 0 or self.plan.variation is None:
            return self._masks
        return [self.other_padding(mask) for mask in other_values(self._masks, self.plan.variation)]

    def other_padding(self, mask: torch.Tensor) -> torch.Tensor:
        """The boldest second call is padded on the left where the first is on the right."""
        given = self.arguments.tensors.get(PADDING_MASK)
        is_padding = given is not None and mask.ndim == 2 and mask.shape == given.shape
        return mask.flip(-1) if is_padding and self._masks and self.plan.variation == 0 else mask

    def _cast(self, tensor: torch.Tensor) -> torch.Tensor:
        narrow = self.dtype == "bfloat16" and tensor.dtype == torch.float32
        return tensor.to(torch.bfloat16 if narrow else tensor.dtype, copy=True)

    def prepare(self) -> None:
        """Settles the plan, on PyTorch's CPU. Raises where the model cannot be called at all."""
        for variation in range(len(VARIATIONS)):
            self.plan.variation = variation
            with suppress(Exception):
                if not _second_call_overflows(self.observe(HOST, searching=True)):
                    return
        self.plan.variation = None
        self.observe(HOST, searching=True)

    def compute(self, model: Model, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        """The part of the workload that can be exported as one graph."""
        for position in self.batched() if self.batch_bound else ():
            torch._dynamo.mark_dynamic(
                tensors[position], 0, min=SMALLEST_BATCH, max=self.batch_bound
            )
        named = self.arguments.rebuilt(tensors)
        held = tensors_within(named)
        args, kwargs = self.arguments.split(named)
        results = flatten(model(*args, **kwargs))
        # What the call put into its arguments, as into a cache that grows.
        stored = tensors_within(named).items()
        return results | {ARGUMENT + name: t for name, t in stored if held.get(name) is not t}

    def finish(
        self, results: dict[str, Any], tensors: Sequence[torch.Tensor], call: int | None = None
    ) -> dict[str, Any]:
        """What follows the graph, such as the backward pass. `call` is None if not compared."""
        return results

    def step(self, model: Model | None = None) -> Step:
        return lambda tensors: self.compute(self.entry if model is None else model, tensors)

    @contextmanager
    def installed(self, placement: Placement) -> Iterator[Outputs]:
        state = installed(self.subject, placement, self.dtype == "bfloat16", self.seed)
        casts = self.dtype == "autocast" and placement.bits is None and placement.device != "meta"
        # Its cache of weights would outlive an optimiser's step.
        autocast = torch.autocast(placement.device, torch.bfloat16, True, False) if casts else None
        with state as start, torch.set_grad_enabled(self.training), autocast or nullcontext():
            self.once_placed(placement)
            yield start

    def placed_inputs(self, placement: Placement, call: int = 0) -> list[torch.Tensor]:
        tensors = converted(self.inputs(call), placement.copy_of)
        for position in self.plan.differentiated if call < 2 else ():
            tensors[position].requires_grad_()
        return tensors

    @contextmanager
    def placed(self, placement: Placement, call: int = 0) -> Iterator[list[torch.Tensor]]:
        """Yields the inputs of one call, with the model as that call finds it."""
        with self.installed(placement):
            for earlier in range(call):
                tensors = self.placed_inputs(placement, earlier)
                self.finish(self.step()(tensors), tensors, earlier)
            yield self.placed_inputs(placement, call)

    def observe(
        self,
        placement: Placement,
        step: Step | None = None,
        watch: Watch = lambda call: nullcontext(),
        searching: bool = False,
    ) -> Outputs:
        """All that the calls return and change, from a clean state.

        A device is searched for changes that the plan does not expect. The CPU is when `searching`,
        and what is found there becomes the plan.
        """
        outputs: Outputs = {}
        changing: list[str] = []
        names = [ARGUMENT + name for name in self.arguments.tensors]
        with self.installed(placement) as start:
            for call in range(self.calls):
                prefix = self.prefix(call)
                tensors = self.placed_inputs(placement, call)
                with watch(call):
                    results = self.finish((step or self.step())(tensors), tensors, call)
                    # A device may put its work off until the results are fetched.
                    with _disable_current_modes():
                        results = to_host(results)
                before = start | dict(zip(names, self.inputs(call), strict=False))
                now = self.state() | dict(zip(names, tensors, strict=False))
                expected = [
                    n.removeprefix(prefix) for n in self.plan.changing if call_of(n) == call
                ]
                if searching:
                    expected = changes.changed(before, now)
                    changing += [prefix + name for name in expected]
                elif placement.device != "cpu":
                    others = {n: now[n] for n in before if n in now and n not in expected}
                    expected += changes.changed(before, others, changes.UNCHANGED_WITHIN)
                results |= changes.values_of([n for n in expected if n not in results], before, now)
                outputs |= {
                    prefix + name: self._comparable(value) for name, value in results.items()
                }
        if searching:
            self.plan.changing = changing
        return outputs

    def _comparable(self, value: torch.Tensor) -> torch.Tensor:
        """Which operators autocast narrows is up to each device, and so is a result's dtype."""
        return value.float() if (self.dtype, value.dtype) == ("autocast", torch.bfloat16) else value


def _second_call_overflows(outputs: Outputs) -> bool:
    """Whether it gives NaN, or an infinity, of which the first call has none."""
    return any(
        min((call_of(name) for name, t in outputs.items() if test(t).any()), default=0)
        for test in (torch.isnan, torch.isinf)
    )
