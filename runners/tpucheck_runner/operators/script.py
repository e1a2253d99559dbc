"""Writes a sample as a script that needs nothing but PyTorch, for a bug report."""

import inspect
import operator
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tpucheck_runner.core import messages
from tpucheck_runner.operators import answers
from tpucheck_runner.operators.calls import ARGUMENT, Call, is_device, is_view, memory_of
from tpucheck_runner.operators.draws import DRAWS, FIGURES
from tpucheck_runner.operators.entries import DATABASE, Entry
from tpucheck_runner.operators.measures import Reading

# Larger tensors go in a file beside the script.
MOST_WRITTEN_VALUES = 300
EAGER_MODES = {"debug": "DEFER_NEVER_AND_LAUNCH_BLOCKING", "fuse": "DEFER_AND_FUSE"}
TRACED = {
    "compile": 'torch.compile({}, backend="tpu", dynamic=False)',
    "export": "exported({})",
}
EXPORTED = """
def exported(function):
    def call(*args, **kwargs):
        module = torch.nn.Module()
        module.forward = lambda args, kwargs: function(*args, **kwargs)
        return torch.export.export(module, (args, kwargs), strict=False).module()(args, kwargs)

    return call
"""


class Script:
    def __init__(self, entry: Entry, request: messages.CheckSample) -> None:
        self.entry, self.request = entry, request
        self.head = ["from math import inf, nan", "", "import torch"]
        self.lines: list[str] = []
        self.saved: list[torch.Tensor] = []
        self.names = 0

    def write(self, folder: Path, calls: Sequence[Call], wrong: Reading | None) -> None:
        """The last call is the one that goes wrong. With no reading, it raises or crashes."""
        self._settings()
        for call in calls[:-1]:
            self._call(call)
            self._fetch()
        variables = self._call(calls[-1], wrong)
        if wrong is None:
            self._fetch()
        else:
            self._assert(calls[-1], variables, wrong)
        if self.saved:
            torch.save(self.saved, folder / "inputs.pt")
            self.head += ["", 'saved = torch.load(__file__.replace("repro.py", "inputs.pt"))']
        (folder / "repro.py").write_text("\n".join([*self.head, "", *self.lines, ""]))

    def _settings(self) -> None:
        request, lines = self.request, self.lines
        lines.append(f'torch.set_float32_matmul_precision("{request.precision}")')
        # A scope ends when it is collected, so each is kept in a variable.
        if mode := EAGER_MODES.get(request.mode):
            lines.append(f"mode = torch.tpu.set_eager_mode(torch.tpu.EagerMode.{mode})")
            lines.append("mode.__enter__()")
        if request.case.dtype == "autocast":
            lines.append('torch.autocast("tpu", torch.bfloat16).__enter__()')
        if request.case.attention == "math":
            self.head.append("from torch.nn.attention import SDPBackend, sdpa_kernel")
            lines += ["attention = sdpa_kernel(SDPBackend.MATH)", "attention.__enter__()"]
        if request.mode == "export":
            self.head.append(f"\n{EXPORTED}")

    def _function(self, call: Call) -> str:
        entry = self.entry
        function = entry.inplace_variant if call.in_place else entry.op
        plain = entry.name.removeprefix("torch.")
        for name in (plain, f"Tensor.{plain}", f"Tensor.{plain}_"):
            with suppress(AttributeError):
                if operator.attrgetter(name)(torch) is function:
                    return f"torch.{name}"
        # OpInfo wraps it, to fit its own order of arguments.
        found = f'next(entry for entry in op_db if entry.full_name == "{entry.full_name}")'
        if (imported := f"import {DATABASE} as opinfo") not in self.head:
            self.head.insert(3, imported)
            self.lines.append("opinfo.wrapper_set_seed = lambda op, *a, **k: op(*a, **k)")
            self.lines.append(f"entry = {found.replace('op_db', 'opinfo.op_db')}")
        return "entry.inplace_variant" if call.in_place else "entry.op"

    def _tensor(self, tensor: torch.Tensor, device: str = "tpu") -> str:
        if tensor.numel() > MOST_WRITTEN_VALUES or tensor.layout != torch.strided:
            self.saved.append(tensor.clone())
            return f'saved[{len(self.saved) - 1}].to("{device}")'
        if not tensor.numel():
            return f'torch.empty({list(tensor.shape)}, dtype={tensor.dtype}).to("{device}")'
        dtype = "" if tensor.dtype == torch.float32 else f", dtype={tensor.dtype}"
        return f'torch.tensor({_numbers(tensor.tolist(), tensor.dtype)}{dtype}).to("{device}")'

    def _source(self, value: Any, path: str, variables: dict[str, str]) -> str:
        if isinstance(value, torch.Tensor):
            return variables[path]
        if type(value) in (list, tuple):
            items = [self._source(v, f"{path}.{i}", variables) for i, v in enumerate(value)]
            return f"[{', '.join(items)}]" if type(value) is list else _tuple(items)
        if callable(value):
            self.saved.append(value)
            return f"saved[{len(self.saved) - 1}]"
        return '"tpu"' if is_device(value) else repr(value)

    def _call(self, call: Call, wrong: Reading | None = None) -> dict[str, str]:
        function = TRACED.get(self.request.mode, "{}").format(self._function(call))
        variables = {}
        for path, tensor in call.tensors().items():
            name = variables[path] = f"x{self.names}"
            self.names += 1
            device = "cpu" if call.stays_on_host(path, tensor) else "tpu"
            source = self._tensor(memory_of(tensor), device)
            if is_view(tensor):
                self.lines.append(f"{name}_memory = {source}")
                layout = f"{list(tensor.shape)}, {list(tensor.stride())}, {tensor.storage_offset()}"
                source = f"{name}_memory.as_strided({layout}){'.conj()' * tensor.is_conj()}"
            self.lines.append(f"{name} = {source}{'.requires_grad_()' * (path in call.trained)}")
        args = [self._source(value, f".{i}", variables) for i, value in enumerate(call.args)]
        kwargs = {k: self._source(value, f".{k}", variables) for k, value in call.kwargs.items()}
        made = f"{function}({', '.join([*args, *(f'{k}={v}' for k, v in kwargs.items())])})"
        steps = [f"result = {made}", *self._gradients(call, variables)]
        if wrong and wrong.statistics["name"].startswith("property"):
            steps += self._properties(args, kwargs)
        if wrong and wrong.statistics.get("defect", {}).get("kind") == "draws":
            value = self._value(call, variables, wrong.statistics["name"])
            figure = [*FIGURES.values()][wrong.position or 0]
            steps += [f"x = {value}.double()", f"figures.append({figure})"]
            steps = ["figures = []", f"for _ in range({DRAWS}):", *(f"    {s}" for s in steps)]
        self.lines += steps
        return variables

    def _gradients(self, call: Call, variables: dict[str, str]) -> list[str]:
        if call.cotangents is None:
            return []
        cotangents = ", ".join(map(self._tensor, call.cotangents))
        inputs = ", ".join(variables[path] for path in variables if path in call.trained)
        return [
            *self._processing(call),
            "outputs = [t for t in torch.utils._pytree.tree_leaves(result) if t.requires_grad]",
            'assert outputs, "no result takes a gradient"',
            f"result = torch.autograd.grad(outputs, [{inputs}], [{cotangents}], allow_unused=True)",
        ]

    def _processing(self, call: Call) -> list[str]:
        marker = object()
        with suppress(Exception):
            if call.process(marker) is marker:
                return []
        # It is a closure of the sample's, which only OpInfo can make again.
        found = f'next(e for e in opinfo.op_db if e.full_name == "{self.entry.full_name}")'
        line = call.process.__code__.co_firstlineno
        if (imported := f"import {DATABASE} as opinfo") not in self.head:
            self.head.insert(3, imported)
        return [
            f'samples = {found}.sample_inputs("cpu", torch.float32, requires_grad=True)',
            "steps = (sample.output_process_fn_grad for sample in samples)",
            f"result = next(s for s in steps if s.__code__.co_firstlineno == {line})(result)",
        ]

    def _properties(self, args: list[str], kwargs: dict[str, str]) -> list[str]:
        answer = answers.ANSWERS[self.entry.name]
        needed = [answers.chosen_among_ties] * (answer in answers.TIES.values()) + [answer]
        self.head += ["from typing import Any", *(f"\n\n{inspect.getsource(f)}" for f in {*needed})]
        named = ", ".join(f'"{key}": {value}' for key, value in kwargs.items())
        given = f"({_tuple(args)}, {{{named}}}, torch.utils._pytree.tree_leaves(result))"
        fetched = f"torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, {given})"
        return [f"result = {answer.__name__}(*{fetched})"]

    def _fetch(self) -> None:
        self.lines += [
            "torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, result)",
            "torch.accelerator.synchronize()",
        ]

    def _value(self, call: Call, variables: dict[str, str], name: str) -> str:
        kind, dot, rest = name.partition(".")
        path = dot + rest
        if kind == ARGUMENT:
            return f"{variables[path]}{'_memory' * is_view(call.tensors()[path])}.cpu()"
        if kind == "gradient":
            return f"result[{[p for p in variables if p in call.trained].index(path)}].cpu()"
        chosen = "".join(f"[{position}]" for position in rest.split(".") if position)
        return f"torch.as_tensor(result{chosen}).cpu()"

    def _assert(self, call: Call, variables: dict[str, str], wrong: Reading) -> None:
        statistics = wrong.statistics
        value = self._value(call, variables, statistics["name"])
        if statistics.get("defect", {}).get("kind") == "draws":
            actual, expected = "torch.stack(figures).median().item()", repr(wrong.expected)
        elif wrong.position is None:
            actual = f"[list({value}.shape), str({value}.dtype)]"
            expected = repr([statistics["shape"], f"torch.{statistics['dtype']}"])
        else:
            actual = f"{value}.flatten()[{wrong.position}].item()"
            expected = _number(wrong.expected.item())
        check = "actual == expected"
        if wrong.allowed and bool(torch.as_tensor(wrong.expected).isfinite()):
            check = f"abs(actual - expected) <= {wrong.allowed:.3g}"
        elif "nan" in expected:
            check = "actual != actual"
        self.lines += [
            f"actual, expected = {actual}, {expected}",
            f'assert {check}, f"expected {{expected}}, got {{actual}}"',
        ]


def _tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _number(value: Any) -> str:
    return f"complex({value.real}, {value.imag})" if isinstance(value, complex) else repr(value)


def _numbers(values: Any, dtype: torch.dtype) -> str:
    if isinstance(values, list):
        return f"[{', '.join(_numbers(value, dtype) for value in values)}]"
    # NumPy knows the fewest digits that give the same float32.
    return str(np.float32(values)) if dtype == torch.float32 else _number(values)
