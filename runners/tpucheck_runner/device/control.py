"""A case of several ranks with no TorchTPU in it, to see whether its failure needs any."""

from pathlib import Path
from typing import Any

from tpucheck_runner.core import messages, tensors
from tpucheck_runner.core.placement import HOST
from tpucheck_runner.device.cell import DeviceCase, attention_scope
from tpucheck_runner.inputs.problems import failing_as
from tpucheck_runner.ranks import group
from tpucheck_runner.ranks.case import on_ranks
from tpucheck_runner.ranks.rehearsal import rehearse
from tpucheck_runner.workloads.loaded import LoadedModel

ControlRequest = messages.Rehearse | messages.ExecuteOnHost


def control(model: LoadedModel, request: ControlRequest) -> dict[str, Any]:
    key = request.case
    case, parallel = model.prepared_case(key), str(key.parallel)
    with attention_scope(key.attention):
        if isinstance(request, messages.Rehearse):
            return rehearse(case, parallel)
        group.join("cpu")
        spread = DeviceCase(on_ranks(case, parallel, "cpu"), "cpu", key.attention)
        is_traced = request.mode == "compile"
        outputs = spread.traced_on_cpu(request.mode) if is_traced else case.observe(HOST)
    with failing_as("environment"):
        tensors.save(outputs, Path(request.file))
    return {"outputs": tensors.describe(outputs)}
