"""A `.py` model: a file whose `build()` returns `(module, inputs)`."""

import hashlib
import importlib.util
import inspect
import sys
import traceback
from collections import Counter
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tpucheck_runner.feeding.masks import padding_masks
from tpucheck_runner.feeding.problems import describe
from tpucheck_runner.loading.repeatable import dtype_name, named_tensors
from tpucheck_runner.subject import Batch, InputRequest, ProblemError, Subject


def load_script(path: Path) -> Subject:
    if not path.is_file():
        raise ProblemError("load", f"{path} is not a file")
    module, inputs = _unpack(path, _run_build(path))
    args, kwargs = ((), dict(inputs)) if isinstance(inputs, dict) else (tuple(inputs), {})
    _check_call(path, module, args, kwargs)
    _check_devices(path, module, inputs)

    def make_batch(request: InputRequest) -> Batch:
        if request.batch is not None or request.length is not None:
            raise ProblemError("not-applicable", f"build() in {path.name} fixes the input sizes")
        new_args, new_kwargs = tree_map_only(torch.Tensor, _fresh_copy, (args, kwargs))
        return Batch(new_args, new_kwargs, padding_masks(new_kwargs))

    return Subject(
        module=module,
        make_batch=make_batch,
        architecture=type(module).__name__,
        library="torch",
        modality="custom",
        checkpoint_dtype=_commonest_dtype(module),
    )


def _run_build(path: Path) -> object:
    try:
        build = getattr(_import(path), "build", None)
        if not callable(build):
            raise ProblemError(
                "load", f"{path.name} must define a function build() that returns (module, inputs)"
            )
        return build()
    except ProblemError:
        raise
    except (Exception, SystemExit) as error:
        raise ProblemError("load", f"{_place(path, error)}: {describe(error)}") from error


def _import(path: Path) -> ModuleType:
    # Dynamo finds a function's globals through sys.modules. The hash keeps a file called
    # `torch.py` or `model.py` from replacing another module there.
    name = "tpucheck_model_" + hashlib.sha256(bytes(path)).hexdigest()[:8]
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None:
        raise ProblemError("load", f"{path.name} is not a .py file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    # Cached bytecode would litter the user's folder, and can miss a quick edit.
    sys.dont_write_bytecode = True
    exec(compile(path.read_bytes(), str(path), "exec"), module.__dict__)
    return module


def _place(path: Path, error: BaseException) -> str:
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    return f"{path.name}, line {lines[-1]}" if lines else path.name


def _unpack(path: Path, built: object) -> tuple[torch.nn.Module, Any]:
    where = f"build() in {path.name}"
    if not isinstance(built, tuple | list) or len(built) != 2:
        got = f"{len(built)} values" if isinstance(built, tuple | list) else type(built).__name__
        raise ProblemError("load", f"{where} must return (module, inputs), but returned {got}")
    module, inputs = built
    if not isinstance(module, torch.nn.Module):
        got = f"the class {module.__name__}" if isinstance(module, type) else type(module).__name__
        raise ProblemError("load", f"{where} must return a torch.nn.Module first, not {got}")
    if isinstance(inputs, torch.Tensor):
        return module, (inputs,)
    # A tokenizer's output is a mapping, but no dict.
    if hasattr(inputs, "keys") and all(isinstance(key, str) for key in inputs):
        return module, dict(inputs)
    if not isinstance(inputs, tuple | list):
        raise ProblemError(
            "inputs",
            f"{where} must return inputs as a tuple of arguments or a dict of keyword arguments "
            f"with string keys, not {type(inputs).__name__}",
        )
    return module, inputs


def _check_call(
    path: Path, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    if isinstance(module, torch.jit.ScriptModule):
        return
    name = type(module).__name__
    if getattr(module.forward, "__func__", None) is torch.nn.Module.forward:
        raise ProblemError("load", f"{name} in {path.name} has no forward()")
    try:
        inspect.signature(module.forward).bind(*args, **kwargs)
    except TypeError as error:
        raise ProblemError(
            "inputs", f"the inputs from {path.name} do not fit {name}.forward(): {error}"
        ) from error
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        # Lazy layers draw their weights on the first call, which must happen under the seed.
        with torch.no_grad():
            module.eval()(*args, **kwargs)


def _check_devices(path: Path, module: torch.nn.Module, inputs: object) -> None:
    given = [("an input", leaf) for leaf in tree_leaves(inputs) if isinstance(leaf, torch.Tensor)]
    for name, tensor in named_tensors(module) + given:
        if tensor.device.type != "cpu":
            raise ProblemError(
                "load",
                f"build() in {path.name} must leave everything on the CPU, "
                f"but {name} is on {tensor.device.type}",
            )


def _fresh_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A model may write to its inputs, so no two calls share one."""
    copy = tensor.detach().clone()
    return copy.float() if copy.is_floating_point() else copy


def _commonest_dtype(module: torch.nn.Module) -> str | None:
    sizes: Counter[str] = Counter()
    for parameter in module.parameters():
        sizes[dtype_name(parameter.dtype)] += parameter.numel()
    return sizes.most_common(1)[0][0] if sizes else None
