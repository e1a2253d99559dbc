"""Answers the requests about an operator."""

from collections.abc import Callable
from typing import Any

import torch

from tpucheck_runner.core import messages, torchtpu
from tpucheck_runner.inputs.problems import failing_as
from tpucheck_runner.operators.entries import aten_names, entry_named
from tpucheck_runner.operators.memory import little_memory
from tpucheck_runner.operators.samples import Sample, Sampler
from tpucheck_runner.operators.trial import Trial

OperatorRequest = messages.ListSamples | messages.CheckSample


class OperatorRequests:
    def __init__(self, enter_stage: Callable[[str], None]) -> None:
        self.enter_stage = enter_stage
        self._samples: dict[str, list[Sample]] = {}
        # Flushing subnormals holds for one thread, and these tensors are too small for more.
        torch.set_num_threads(1)

    def answer(self, request: OperatorRequest) -> dict[str, Any]:
        torchtpu.open_device()
        entry, key = entry_named(request.case.name), request.case.model_dump_json()
        if key not in self._samples:
            self.enter_stage("inputs")
            with failing_as("inputs"), little_memory():
                self._samples[key] = Sampler(entry, request.case).samples()
        samples = self._samples[key]
        if isinstance(request, messages.CheckSample):
            return Trial(entry, request, self.enter_stage).run(samples[request.sample])
        listed = [{"kind": each.kind, "size": each.calls[0].size()} for each in samples]
        return {"aten": aten_names(entry), "samples": listed}
