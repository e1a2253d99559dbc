"""One run of a model that goes on past everything that it must have ported, to list it all."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from tpucheck_runner.core import messages, torchtpu
from tpucheck_runner.core.exceptions import summarize
from tpucheck_runner.core.sources import is_own
from tpucheck_runner.device.audit import computes, on_device
from tpucheck_runner.device.cell import DEVICE, device_settings
from tpucheck_runner.device.diagnosis import mixes_devices, run_on_host
from tpucheck_runner.device.export import support_of
from tpucheck_runner.porting.cuda import cuda_stood_in
from tpucheck_runner.porting.findings import Advice, Findings, Place
from tpucheck_runner.porting.source import read_own_files
from tpucheck_runner.porting.watch import PortingWatch
from tpucheck_runner.workloads.forward import Forward
from tpucheck_runner.workloads.loaded import LoadedModel


class _SparingWatch(PortingWatch):
    """Computes on the host what the device is known to have, whose faults would end the run."""

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_plain = computes(op) and torch.Tag.nondeterministic_seeded not in op.tags
        is_there = on_device(args, kwargs) and not mixes_devices(op, args, kwargs)
        if is_plain and is_there and support_of(op) == "implemented":
            # TorchTPU has some operators that the CPU has not.
            with suppress(RuntimeError):
                return run_on_host(op, args, kwargs)
        return op(*args, **kwargs)


def survey(model: LoadedModel, request: messages.Survey) -> dict[str, Any]:
    return _survey(request, lambda _: model.prepared_case(request.case))


def survey_unported(request: messages.SurveyUnported) -> dict[str, Any]:
    def unprepared(findings: Findings) -> Forward:
        fields = {name: getattr(request, name) for name in messages.Load.model_fields}
        with cuda_stood_in(findings, "cpu"):
            model = LoadedModel(messages.Load.model_construct(**fields), lambda _: None)
            case = model.new_case(request.case)
            # A loss is chosen on the CPU. Without one, the forward pass is still seen.
            with suppress(Exception):
                case.prepare()
        return case

    return _survey(request, unprepared)


def _survey(
    request: messages.Survey | messages.SurveyUnported, make_case: Callable[[Findings], Forward]
) -> dict[str, Any]:
    findings, files = Findings(), []
    try:
        case = make_case(findings)
        with (
            device_settings("debug", request.precision, request.case.attention),
            case.placed(DEVICE) as inputs,
            cuda_stood_in(findings, torchtpu.DEVICE),
            _SparingWatch(findings, goes_on=True),
        ):
            case.finish(case.step()(inputs), inputs)
    except Exception as error:
        traceback.print_exc()
        frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
        # A module whose import failed is no longer among those that are loaded.
        files = [frame.filename for frame in frames]
        own = [Place(f.filename, f.lineno or 0) for f in frames if is_own(f.filename)]
        if own and isinstance(request, messages.SurveyUnported):
            message = f"The run ended here, so later lines were only read: {summarize(error)}"
            findings.add(own[-1], Advice("unreached", message, "Mend this, and check again."))
    read_own_files(findings, files)
    return findings.described()
