"""Runs one recorded call of one module by itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from tpucheck_runner.blame.taps import Call
from tpucheck_runner.core import repro, torchtpu
from tpucheck_runner.core.arguments import Arguments, Convert
from tpucheck_runner.core.dispatch import OperatorWatch
from tpucheck_runner.core.messages import Mode, Precision, Rule
from tpucheck_runner.core.placement import HOST
from tpucheck_runner.core.tensors import Outputs
from tpucheck_runner.device.cell import DeviceCase, device_settings
from tpucheck_runner.reference.arithmetic import Arithmetic
from tpucheck_runner.reference.draws import draws_any
from tpucheck_runner.reference.products import MatrixUnit


class IsolatedCall:
    def __init__(self, device: DeviceCase, name: str, call: Call, backward: bool) -> None:
        self.device = device
        self.name = name
        self.module = device.case.module.get_submodule(name)
        self.inputs = call.inputs
        self._arguments = Arguments(self.module, *call.inputs)
        self.gradients = call.gradients["out"] if backward else {}
        self.constants = call.constants

    def held(self) -> list[torch.Tensor]:
        """The tensors inside objects such as a cache, which a reproducer could not find."""
        found = set(map(id, repro.tensors_of(self.inputs).values()))
        return [tensor for tensor in self._arguments.tensors.values() if id(tensor) not in found]

    def _copied_inputs(self, convert: Convert) -> Any:
        tensors = [convert(tensor.detach()) for tensor in self._arguments.tensors.values()]
        return self._arguments.split(self._arguments.rebuilt(tensors))

    @contextmanager
    def on_host(self) -> Iterator[Any]:
        with (
            device_settings("strict", "highest", "math"),
            self.device.case.installed(HOST),
        ):
            yield self._copied_inputs(torch.clone)

    @contextmanager
    def on_device(self, mode: Mode, precision: Precision) -> Iterator[Any]:
        with self.device.placed(mode, precision):
            yield self._copied_inputs(lambda tensor: tensor.to(torchtpu.DEVICE))

    def results(self, inputs: Any, mode: Mode = "strict") -> Outputs:
        args, kwargs = inputs
        call = repro.in_mode(self.module, mode, args, kwargs)
        results: Outputs = repro.results_of(
            self.module, call, args, kwargs, self.gradients, self.constants
        )
        # Copies, since buffers are put back when their placement ends.
        return {path: tensor.detach().clone() for path, tensor in results.items()}

    def standard(self, precision: Precision, rule: Rule) -> tuple[Outputs, dict[str, list[float]]]:
        """The results on the CPU, and how far from them an honest device may be."""
        with self.on_host() as inputs:
            expected = self.results(inputs)
        # The looser of the two ways that TPUs multiply by a vector, so that it serves on any.
        arithmetic = Arithmetic(
            matrix_unit=MatrixUnit(precision, 0, rounds_vectors=True),
            attention=self.device.attention,
        )
        with self.on_host() as inputs, arithmetic.applied():
            yardstick = self.results(inputs)
        expected = {path: t for path, t in expected.items() if repro.is_inexact(t) and t.numel()}
        return expected, {
            path: repro.limits_from(repro.errors_between(yardstick[path], tensor), **dict(rule))
            for path, tensor in expected.items()
        }

    def draws(self) -> bool:
        """By itself, such a call gets other random numbers on each side."""

        def run(watch: OperatorWatch) -> None:
            with self.on_host() as inputs, watch:
                self.results(inputs)

        return draws_any(run)

    def is_wrong(self, mode: Mode, precision: Precision, rule: Rule) -> bool:
        if self.draws():
            return False
        expected, limits = self.standard(precision, rule)
        with (
            self.on_device(mode, precision) as inputs,
            torch.set_grad_enabled(bool(self.gradients)),
        ):
            actual = self.results(inputs, mode)
        return repro.mismatch_in(actual, expected, limits) is not None
