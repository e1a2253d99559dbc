"""A runner's one model, and the cases that can be made of it."""

import importlib
import json
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from tpucheck_runner import loading
from tpucheck_runner.core import messages
from tpucheck_runner.core.objects import tensors_within
from tpucheck_runner.core.placement import fingerprint
from tpucheck_runner.core.repro import tied_weights
from tpucheck_runner.core.subject import Batch, InputRequest, LoadRequest, ProblemError
from tpucheck_runner.core.tensors import save, signature
from tpucheck_runner.inputs.problems import failing_as
from tpucheck_runner.workloads.forward import Forward, Plan

PREPARED_FILE, PLAN_FILE, DRAWS_FILE = "prepared.safetensors", "plan.json", "draws.safetensors"


class LoadedModel:
    def __init__(self, request: messages.Load, enter_stage: Callable[[str], None]) -> None:
        self.request = request
        self.inputs = InputRequest(
            request.seed, request.batch, request.length, request.inputs_file, request.texts
        )
        load = loading.load_weightless if request.weightless else loading.load
        with failing_as("load"):
            self.subject = load(load_request(request))
        enter_stage("inputs")
        with failing_as("inputs"):
            self.batch = self.subject.make_batch(self.inputs)

    def describe(self) -> dict[str, Any]:
        subject = self.subject
        tensors = input_tensors(self.batch)
        return {
            "fingerprint": fingerprint(subject, tensors.values()),
            "info": {
                "architecture": subject.architecture,
                "className": type(subject.module).__name__,
                "library": subject.library,
                "modality": subject.modality,
                "parameters": sum(weight.numel() for weight in subject.module.parameters()),
                "checkpointDtype": subject.checkpoint_dtype,
                "missingWeights": subject.missing_weights,
                "unusedWeights": subject.unused_weights,
                "inputs": {name: signature(tensor) for name, tensor in tensors.items()},
                "notes": subject.notes + _note_on_ties(subject.module),
            },
        }

    def new_case(self, key: messages.Case, batch: Batch | None = None) -> Forward:
        with failing_as("inputs"):
            if key.size and key.size.needs_length and not self.subject.has_length:
                raise ProblemError("not-applicable", "This model's inputs have no length to vary.")
            batch = batch or (self.resized(key.size.batch, key.size.length) if key.size else None)
            case = workload_of(key)(self.subject, batch or self.batch, self.inputs.seed, key.dtype)
        case.steps = key.steps
        case.batch_bound = key.batch_bound
        return case

    def prepared_case(self, key: messages.Case) -> Forward:
        case = self.new_case(key)
        with failing_as("environment"):
            case.prepared = load_file(Path(key.folder, PREPARED_FILE))
            case.plan = Plan(**json.loads(Path(key.folder, PLAN_FILE).read_text()))
        return case

    def resized(self, batch: int, length: int | None) -> Batch:
        length = length if self.subject.has_length else None
        return self.subject.make_batch(replace(self.inputs, batch=batch, length=length, file=None))


def load_request(request: messages.Load | messages.PlanSlice) -> LoadRequest:
    return LoadRequest(
        **{field.name: getattr(request, field.name) for field in fields(LoadRequest)}
    )


def workload_of(key: messages.Case) -> type[Forward]:
    """The class that bears its file's name, such as `Train` in train.py."""
    file = importlib.import_module(f"{__package__}.{key.program}")
    workload: type[Forward] = getattr(file, key.program.title().replace("_", ""))
    return workload


def save_preparation(case: Forward, folder: Path) -> None:
    with failing_as("environment"):
        save(case.prepared, folder / PREPARED_FILE)
        (folder / PLAN_FILE).write_text(json.dumps(asdict(case.plan)))


def _note_on_ties(module: torch.nn.Module) -> list[str]:
    return [
        f"{name} is tied to {first}. Module.to unties weights on a TPU: before you train, tie them "
        "again after the move, as is done here"
        for name, first in tied_weights(module)[:1]
    ]


def input_tensors(batch: Batch) -> dict[str, torch.Tensor]:
    return tensors_within({**{f"argument{i}": v for i, v in enumerate(batch.args)}, **batch.kwargs})
