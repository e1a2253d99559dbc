"""Writes the files that let someone without tpucheck's model loaders see a failure."""

import json
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from tpucheck_runner import ranks
from tpucheck_runner.blame.isolation import IsolatedCall
from tpucheck_runner.blame.operators import OpCall
from tpucheck_runner.core import messages, repro, torchtpu
from tpucheck_runner.core.dispatch import tensors_in
from tpucheck_runner.device.audit import on_device
from tpucheck_runner.loading.script import import_roots, module_name, packages_of

# A reproducer must stay small enough to attach to a bug report.
LARGEST_BYTES = 48 * 1024**2


def write_reproducer(
    isolated: IsolatedCall, op: OpCall | None, request: messages.Reproduce, model: messages.Load
) -> None:
    folder = Path(request.folder)
    case: dict[str, Any] = {
        "module": isolated.name,
        "mode": request.mode,
        "precision": request.precision,
        "dtype": isolated.device.case.dtype,
        "training": isolated.device.case.steps is not None,
        "mathAttention": isolated.device.attention == "math",
    }
    if op is not None and (saved := _operator_alone(op, case)):
        case["op"] = str(op.op)
    elif request.lower and not isolated.is_wrong(request.mode, request.precision, request.rule):
        # One call of this module does not show the mismatch, so it would reproduce nothing.
        return
    else:
        expected, module_limits = isolated.standard(request.precision, request.rule)
        saved = {"inputs": isolated.inputs, "gradients": isolated.gradients}
        saved |= {
            "constants": isolated.constants,
            "held": isolated.held(),
            "expected": expected,
            "limits": module_limits,
            "weights": isolated.module.state_dict(),
        }
    if sum(tensor.nbytes for tensor in tensors_in(saved)) > LARGEST_BYTES:
        return
    if "op" not in case and model.kind == "script":
        case |= _copy_model(model, request.sources, folder)
    elif "op" not in case:
        saved["module"] = isolated.module
    torch.save(saved, folder / "case.pt")
    shutil.copyfile(repro.__file__, folder / ("one_rank.py" if request.spread else "repro.py"))
    if request.spread:
        case |= {**dict(request.spread), "hasUnused": isolated.device.case.has_unused()}
        for name in ("parallel.py", "repro.py"):
            shutil.copyfile(Path(ranks.__file__).with_name(name), folder / name)
    (folder / "case.json").write_text(json.dumps(case, indent=2) + "\n")
    if request.lower:
        (folder / "program.mlir").write_text(
            _stablehlo(isolated, op if "op" in case else None, request)
        )


def _operator_alone(op: OpCall, case: dict[str, Any]) -> dict[str, Any]:
    """What to save of it. Nothing where, given its real inputs and no more, it does not fail."""
    # Any other operator exists only once the model's own code has run.
    if op.expected is None or op.op.namespace not in ("aten", "torchvision"):
        return {}
    limits = dict.fromkeys(op.expected, (op.allowance, math.inf))
    saved = {"inputs": op.inputs, "gradients": {}, "expected": op.expected, "limits": limits}
    try:
        fails, _ = repro.reproduce({**case, "op": str(op.op)}, saved, op.op)
    except RuntimeError:
        fails = not op.expected
    return saved if fails else {}


def _copy_model(model: messages.Load, sources: Sequence[str], folder: Path) -> dict[str, str]:
    """With the modules that it imports from around it, and the package that it lies in."""
    script = Path(model.location)
    if script.suffix == ".pt2":
        shutil.copyfile(script, folder / "checked_model.pt2")
        return {"program": "checked_model.pt2"}
    if model.module:
        name, copies, roots = model.module, {}, import_roots(script)
    else:
        packages = packages_of(script)
        names = [*(package.name for package in packages), "checked_model"]
        name, copies = ".".join(names), {folder.joinpath(*names).with_suffix(".py"): script}
        # Both are on the path when the model is loaded.
        roots = [script.parent, *(package.parent for package in packages[:1])]
    for root in roots:
        inside = [each for each in map(Path, sources) if each.is_relative_to(root)]
        copies |= {folder / each.relative_to(root): each for each in inside if each != script}
    for target, source in copies.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    pickled_as = model.module or module_name(script)
    return {"script": name, "builder": model.builder or "build", "pickledAs": pickled_as}


def _stablehlo(isolated: IsolatedCall, op: OpCall | None, request: messages.Reproduce) -> str:
    with isolated.on_device("strict", request.precision) as inputs:
        if op is not None:
            args, kwargs = repro.map_tensors(
                op.inputs, lambda _, tensor: repro.copied_to(tensor, torchtpu.DEVICE)
            )
        with torchtpu.deferred():
            results = isolated.results(inputs) if op is None else op.op(*args, **kwargs)
            return torchtpu.pending_stablehlo(on_device(results))
