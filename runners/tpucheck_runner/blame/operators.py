"""Watches the operators of one module, to name the one that is wrong."""

import difflib
import json
import re
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tpucheck_runner.core.dispatch import OperatorWatch, is_backward, tensors_in
from tpucheck_runner.core.kernels import has_kernel
from tpucheck_runner.core.messages import Precision
from tpucheck_runner.core.repro import errors_between, is_inexact, tensors_of
from tpucheck_runner.core.sources import source_line
from tpucheck_runner.core.tensors import signature
from tpucheck_runner.device.audit import (
    carry_precision,
    computes,
    copied_to_host,
    lowered_products,
    on_device,
)

# The RMS error that one honest operator stays well under.
PLAIN_ALLOWANCE, HALF_ALLOWANCE = 2e-5, 3e-2
PRODUCT_ALLOWANCE = {"medium": 3e-2, "high": 1e-4, "highest": PLAIN_ALLOWANCE}


@dataclass
class OpCall:
    op: Any
    module: str
    backward: bool
    shapes: list[str]
    source: str | None
    # The operator and its arguments other than tensors.
    token: str
    # Kept, on the host, only for an operator that went wrong.
    inputs: Any = None
    expected: dict[str, torch.Tensor] | None = None
    allowance: float = 0.0

    def site(self) -> dict[str, Any]:
        site = {"module": self.module, "op": self.op._schema.name, "shapes": self.shapes}
        site["pass"] = "backward" if self.backward else "forward"
        return site if self.source is None else {**site, "source": self.source}


def _current_source() -> str | None:
    stack = (
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe())
    )
    node: Any = torch._C._current_autograd_node()
    # A built-in backward has no Python of its own; anomaly mode notes where its forward was.
    forward = "".join(node.metadata.get("traceback_", [])) if node is not None else ""
    noted = [(file, int(line)) for file, line in re.findall(r'File "(.*)", line (\d+)', forward)]
    is_custom = isinstance(node, torch.autograd.function.BackwardCFunction)
    return source_line(stack if is_custom or not noted else reversed(noted))


class OpWatch(OperatorWatch):
    """Lists the operators that run. Give `around` to `wrapped_calls` to know their modules."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[OpCall] = []
        self.modules: list[str] = []

    def around(self, name: str, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self.modules.append(name)
        self.moved()
        output = call(*args, **kwargs)
        self.modules.pop()
        self.moved()
        return output

    def moved(self) -> None:
        """Called whenever a module is entered or left."""

    def dispatch(self, op: Any, args: Any, kwargs: Any) -> Any:
        settings = [
            v for v in pytree.tree_leaves((args, kwargs)) if isinstance(v, int | float | str)
        ]
        call = OpCall(
            op,
            self.modules[-1] if self.modules else "",
            is_backward(),
            [signature(tensor) for tensor in tensors_in(args, kwargs) if not tensor.is_nested],
            _current_source(),
            f"{op}{settings}",
        )
        if computes(op):
            self.calls.append(call)
        return self.run(call, args, kwargs)

    def run(self, call: OpCall, args: Any, kwargs: Any) -> Any:
        return call.op(*args, **kwargs)


class OpCheck(OpWatch):
    """Also runs each operator of one module on the host, from the very same inputs."""

    def __init__(self, module: str, precision: Precision) -> None:
        super().__init__()
        self._module = module
        self._precision = precision
        self._worst_excess = 1.0
        self.wrong: OpCall | None = None
        self.ignores_precision = False

    def run(self, call: OpCall, args: Any, kwargs: Any) -> Any:
        op = call.op
        repeatable = torch.Tag.nondeterministic_seeded not in op.tags and "empty" not in op.name()
        is_own = call.backward or call.module == self._module
        if not (is_own and computes(op) and repeatable and on_device(args, kwargs)):
            return op(*args, **kwargs)
        inputs = copied_to_host((args, kwargs))
        result, products = lowered_products(op, args, kwargs)
        try:
            host_args, host_kwargs = copied_to_host(inputs)
            expected = tensors_of(op(*host_args, **host_kwargs))
        except (RuntimeError, NotImplementedError):
            return result
        # What it writes into its arguments, which not every schema declares.
        before, after = (tensors_of(each) for each in (inputs, (host_args, host_kwargs)))
        expected |= {f".input{p}": t for p, t in after.items() if not torch.equal(t, before[p])}
        actual = tensors_of(result) | {
            f".input{p}": t for p, t in tensors_of((args, kwargs)).items()
        }
        floats = {p: t for p, t in expected.items() if is_inexact(t) and t.numel() and p in actual}
        error = max((errors_between(actual[p], t)[0] for p, t in floats.items()), default=0.0)
        allowance = PRODUCT_ALLOWANCE[self._precision] if products else PLAIN_ALLOWANCE
        if any(tensor.element_size() < 4 for tensor in floats.values()):
            allowance = HALF_ALLOWANCE
        if error / allowance > self._worst_excess:
            self._worst_excess = error / allowance
            call.inputs, call.expected, call.allowance = inputs, floats, allowance
            self.wrong = call
            self.ignores_precision = not carry_precision(products, self._precision)
        return result


def _runs_whole_on_cpu(op: Any) -> bool:
    kernels = ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    return has_kernel(op.name(), *kernels)


def first_difference(on_host: list[OpCall], on_tpu: list[OpCall]) -> tuple[str, OpCall] | None:
    """Where a model takes another branch on the device, though each operator there is right."""
    # TorchTPU runs some ops whole that the CPU takes apart, which is no difference in the model.
    whole = {call.source for call in on_tpu if not _runs_whole_on_cpu(call.op)}
    # Each side has its own operators for dropout.
    whole |= {c.source for c in on_tpu if torch.Tag.nondeterministic_seeded in c.op.tags}
    on_host, on_tpu = ([c for c in calls if c.source not in whole] for calls in (on_host, on_tpu))
    tokens = [[call.token for call in calls] for calls in (on_host, on_tpu)]
    matcher = difflib.SequenceMatcher(a=tokens[0], b=tokens[1], autojunk=False)
    for change, host_index, _, device_index, _ in matcher.get_opcodes():
        if change == "delete":
            return "skipped", on_host[host_index]
        if change != "equal":
            return "extra", on_tpu[device_index]
    return None


class Trail(OpWatch):
    """Keeps the place in flight in a file, which outlives a crash or a hang."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self._file = file
        self.raised: OpCall | None = None

    def moved(self) -> None:
        self.note(None)

    def note(self, source: str | None) -> None:
        site = {
            "module": self.modules[-1] if self.modules else "",
            "pass": "backward" if is_backward() else "forward",
        }
        self._file.write_text(json.dumps(site if source is None else {**site, "source": source}))

    def run(self, call: OpCall, args: Any, kwargs: Any) -> Any:
        self._file.write_text(json.dumps(call.site()))
        try:
            result = call.op(*args, **kwargs)
        except Exception:
            self.raised = call
            call.inputs, call.expected = copied_to_host((args, kwargs)), {}
            raise
        self.raised = None
        self.moved()
        return result
