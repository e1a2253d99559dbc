"""Shows one TorchTPU failure, with nothing but PyTorch. Exits with 1 while the failure is there.

On a TPU:     python repro.py
Without one:  tpucheck reproduce .
"""

import contextlib
import copy
import dataclasses
import importlib
import json
import operator
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

# Mask fills would drown every other value.
LARGEST_ORDINARY = 1e4
WHOLLY_WRONG = 1e30


def map_tensors(value: Any, change: Callable[[str, torch.Tensor], Any], path: str = "") -> Any:
    if isinstance(value, torch.Tensor):
        return change(path, value)
    if isinstance(value, dict):
        changed = copy.copy(value)
        for key, item in value.items():
            changed[key] = map_tensors(item, change, f"{path}.{key}")
        return changed
    if type(value) in (list, tuple):
        return type(value)(map_tensors(v, change, f"{path}.{i}") for i, v in enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        twin = copy.copy(value)
        for key, item in getattr(value, "__dict__", {}).items():
            vars(twin)[key] = map_tensors(item, change, f"{path}.{key}")
        return twin
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        # A PackedSequence keeps its batch sizes on the CPU.
        return type(value)(
            *(
                item if key == "batch_sizes" else map_tensors(item, change, f"{path}.{key}")
                for key, item in zip(value._fields, value, strict=True)
            )
        )
    return value


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def tensors_of(value: Any) -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    map_tensors(value, found.setdefault)
    return found


def copied_to(tensor: torch.Tensor, device: str) -> torch.Tensor:
    """Keeps a broadcast as one, since TorchTPU may lower an operator differently for it."""
    if tensor.layout != torch.strided or tensor.is_nested or 0 not in tensor.stride():
        return tensor.to(device, copy=True)
    distinct = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())
    return tensor[distinct].to(device, copy=True).expand(tensor.shape)


def errors_between(actual: torch.Tensor, expected: torch.Tensor) -> list[float]:
    """The RMS error, and the largest, each relative to the same measure of `expected`."""
    if actual.shape != expected.shape:
        return [WHOLLY_WRONG] * 2
    actual, expected = actual.detach().cpu().resolve_conj(), expected.detach().resolve_conj()
    if torch.equal(actual, expected):
        return [0.0, 0.0]
    if not expected.is_complex() and expected.element_size() < 8:
        actual, expected = actual.float(), expected.float()
    error, size = (actual - expected).abs() * 1.0, expected.abs() * 1.0
    if not float(size.max()) < LARGEST_ORDINARY:
        ordinary = size < LARGEST_ORDINARY
        agrees = (actual == expected) | (~ordinary & (error < size / 64))
        agrees |= actual.isnan() & expected.isnan()
        error, size = error.masked_fill(agrees, 0), size.masked_fill(~ordinary, 0)
    ratios = torch.stack([error.norm() / size.norm(), error.max() / size.max()])
    ratios = torch.where(error.max() == 0, 0, ratios).nan_to_num(WHOLLY_WRONG, WHOLLY_WRONG)
    return [float(ratio) for ratio in ratios]


def limits_from(yardstick_errors: list[float], factor: float, floor: float) -> list[float]:
    return [factor * error + floor for error in yardstick_errors]


def mismatch_in(actual: Any, expected: Any, limits: dict[str, list[float]]) -> str | None:
    """Blame judges a module by this too, so a reproducer fails exactly where blame saw a fault."""
    for path, tensor in expected.items():
        errors = errors_between(actual[path], tensor) if path in actual else [WHOLLY_WRONG] * 2
        for error, limit in zip(errors, limits[path], strict=True):
            if error > limit and error > WHOLLY_WRONG / 2:
                return f"Result{path} is missing, has another shape, or is wrongly NaN or nonzero."
            if error > limit:
                return f"Result{path} is off by {error:.1e}; rounding explains {limit:.1e}."
    return None


def in_mode(module: Any, mode: str, args: Any, kwargs: Any) -> Any:
    if mode == "compile":
        torch._dynamo.reset()
        # This cache ignores the precision.
        torch._functorch.config.enable_autograd_cache = False
        return torch.compile(module, backend="tpu")
    if mode == "export":
        return torch.export.export(module, tuple(args), kwargs, strict=False).module()
    return module


def results_of(
    owner: Any,
    call: Any,
    args: Any,
    kwargs: Any,
    gradients: dict[str, torch.Tensor],
    constants: Collection[str] = (),
    whole: Callable[[torch.Tensor], Any] = lambda tensor: tensor,
) -> Any:
    """What the call leaves or, given its outputs' gradients, those of the inputs and weights."""
    with torch.set_grad_enabled(bool(gradients)):
        inputs = {
            path: tensor.requires_grad_(bool(gradients) and path not in constants)
            for path, tensor in tensors_of((args, kwargs)).items()
            if is_inexact(tensor)
        }
        if gradients:
            args, kwargs = map_tensors((args, kwargs), lambda _, tensor: tensor.clone())
        outputs = {path: whole(t) for path, t in tensors_of(call(*args, **kwargs)).items()}
    if not gradients:
        held = owner.named_buffers() if isinstance(owner, torch.nn.Module) else []
        buffers = {f".{name}": whole(tensor) for name, tensor in held}
        return {**outputs, **{f".input{path}": t for path, t in inputs.items()}, **buffers}
    paths = [path for path in gradients if path in outputs and outputs[path].requires_grad]
    torch.autograd.backward(
        [outputs[path] for path in paths], [gradients[p].to(outputs[p].device) for p in paths]
    )
    leaves = {**inputs, **dict(owner.named_parameters())}
    return {path: whole(leaf.grad) for path, leaf in leaves.items() if leaf.grad is not None}


def load(folder: Path) -> tuple[dict[str, Any], dict[str, Any], Any]:
    sys.path.insert(0, str(folder))
    case = json.loads((folder / "case.json").read_text())
    if "script" in case:
        # The inputs may be of the script's own classes.
        sys.modules[case["pickledAs"]] = importlib.import_module(case["script"])
    saved = torch.load(folder / "case.pt", weights_only=False)
    return case, saved, load_subject(case, saved, folder)


def in_eval_mode(module: torch.nn.Module) -> torch.nn.Module:
    try:
        module.eval()
    except NotImplementedError:
        # An exported program's mode is part of its graph. Its refusal must not spare its siblings.
        module.training = False
        for child in module.children():
            in_eval_mode(child)
    return module


def load_subject(case: dict[str, Any], saved: dict[str, Any], folder: Path) -> Any:
    if "op" in case:
        namespace, name, overload = case["op"].split(".")
        if namespace != "aten":
            importlib.import_module(namespace)
        return getattr(getattr(getattr(torch.ops, namespace), name), overload)
    module = saved.get("module")
    if module is None:
        if "program" in case:
            module = torch.export.load(folder / case["program"]).module()
        else:
            build = operator.attrgetter(case["builder"])(importlib.import_module(case["script"]))
            module = in_eval_mode(build()[0])
        module = module.get_submodule(case["module"])
        module.load_state_dict(saved["weights"])
    if case["training"]:
        module.train()
    return module.to(torch.bfloat16) if case["dtype"] == "bfloat16" else module


def tied_weights(module: torch.nn.Module) -> list[tuple[str, str]]:
    """Each further name of a weight that two modules hold, with its first."""
    first: dict[int, str] = {}
    places = [
        (f"{path}.{name}".removeprefix("."), weight)
        for path, owner in module.named_modules()
        for name, weight in owner._parameters.items()
        if weight is not None
    ]
    return [(name, first[id(w)]) for name, w in places if first.setdefault(id(w), name) != name]


def moved(module: torch.nn.Module, device: str = "tpu") -> torch.nn.Module:
    """`to` unties weights on a TPU, and trainers tie them again, TorchTPU's own among them."""
    ties = tied_weights(module)
    module.to(torch.device(device))
    weights = dict(module.named_parameters(remove_duplicate=False))
    owners = dict(module.named_modules())
    for name, first in ties:
        owner, _, attribute = name.rpartition(".")
        setattr(owners[owner], attribute, weights[first])
    return module


def reproduce(
    case: dict[str, Any],
    saved: dict[str, Any],
    subject: Any,
    spread: Callable[[Any], Any] = lambda module: module,
    whole: Callable[[torch.Tensor], Any] = lambda tensor: tensor,
) -> tuple[bool, str]:
    """On several ranks, `spread` shares the module among them, and `whole` gathers a result."""
    tpu = sys.modules["torch.tpu"]
    modes = {"debug": "DEFER_NEVER_AND_LAUNCH_BLOCKING", "fuse": "DEFER_AND_FUSE"}
    eager_mode = getattr(tpu.EagerMode, modes.get(case["mode"], "DEFER_NEVER"))
    attention = sdpa_kernel(SDPBackend.MATH) if case["mathAttention"] else contextlib.nullcontext()
    torch.set_float32_matmul_precision(case["precision"])
    # An operator's saved inputs have been through autocast already.
    autocast = torch.autocast(
        "tpu", torch.bfloat16, case["dtype"] == "autocast" and "op" not in case
    )
    with attention, autocast, tpu.set_eager_mode(eager_mode):
        # These lie inside objects among the inputs, such as a cache.
        for tensor in saved.get("held", ()):
            torch.utils.swap_tensors(tensor, copied_to(tensor, "tpu"))
        args, kwargs = map_tensors(saved["inputs"], lambda _, tensor: copied_to(tensor, "tpu"))
        call = subject
        if "op" not in case:
            with torch.set_grad_enabled(bool(saved["gradients"])):
                call = in_mode(spread(moved(subject)), case["mode"], args, kwargs)
        constants = saved.get("constants", ())
        results = results_of(subject, call, args, kwargs, saved["gradients"], constants, whole)
        actual = {path: tensor.cpu() for path, tensor in results.items()}
    mismatch = mismatch_in(actual, saved["expected"], saved["limits"])
    return mismatch is not None, mismatch or "The device agrees with PyTorch's CPU."


if __name__ == "__main__":
    failed, message = reproduce(*load(Path(__file__).parent))
    print(message)
    sys.exit(int(failed))
