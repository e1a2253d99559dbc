"""A `.py` model, whose `build()` returns `(module, inputs)`, or an exported `.pt2` program."""

import ast
import hashlib
import importlib.util
import inspect
import itertools
import sys
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch

from tpucheck_runner.core.arguments import Arguments, converted
from tpucheck_runner.core.cuda_packages import CUDA_PACKAGES
from tpucheck_runner.core.objects import tensors_within
from tpucheck_runner.core.repro import in_eval_mode
from tpucheck_runner.core.sources import is_installed
from tpucheck_runner.core.subject import Batch, InputRequest, LoadRequest, ProblemError, Subject
from tpucheck_runner.inputs.masks import padding_masks
from tpucheck_runner.inputs.problems import describe
from tpucheck_runner.loading.repeatable import dtype_name, named_tensors


def load_script(request: LoadRequest) -> Subject:
    path = Path(request.location).absolute()
    if not request.module and not path.is_file():
        raise ProblemError("load", f"{path} is not a file")
    earlier_modules = set(sys.modules) - {module_name(path) if path.is_file() else ""}
    path, built = (path, _exported(path)) if path.suffix == ".pt2" else _built(path, request)
    module, args, kwargs, targets, training = built
    _check_call(path, module, args, kwargs)
    _check_devices(path, module, (args, kwargs, targets))
    arguments = Arguments(module, args, kwargs)
    # The weights become float32, so the inputs that shared their dtype must too.
    weight_dtypes = {weight.dtype for weight in module.parameters() if weight.is_floating_point()}

    def fresh_copy(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(
            torch.float32 if tensor.dtype in weight_dtypes else tensor.dtype, copy=True
        )

    def make_batch(request: InputRequest) -> Batch:
        if request.batch is not None or request.length is not None:
            raise ProblemError("not-applicable", f"{path.name} fixes the input sizes")
        tensors = converted(list(arguments.tensors.values()), fresh_copy)
        new_args, new_kwargs = arguments.split(arguments.rebuilt(tensors))
        loss_arguments = converted(targets, fresh_copy)
        return Batch(new_args, new_kwargs, padding_masks(new_kwargs), {}, loss_arguments)

    return Subject(
        module=module,
        make_batch=make_batch,
        architecture=type(module).__name__,
        library="torch",
        modality="custom",
        checkpoint_dtype=_commonest_dtype(module),
        training=training,
        own_modules=[
            name
            for name, imported in list(sys.modules.items())
            if name not in earlier_modules and _is_own(imported)
        ],
    )


class Built(NamedTuple):
    module: torch.nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    targets: list[torch.Tensor]
    training: dict[str, Any]


def _exported(path: Path) -> Built:
    program = torch.export.load(path)
    if program.example_inputs is None:
        raise ProblemError("inputs", f"{path.name} has no example inputs; load it in a .py model")
    args, kwargs = program.example_inputs
    return Built(program.module(), args, kwargs, [], {})


def _built(path: Path, request: LoadRequest) -> tuple[Path, Built]:
    """With the file that built it."""
    name = request.builder or "build"
    try:
        code = _import_named(request.module, path) if request.module else _import(path)
        path = Path(code.__file__ or path)
        build: Any = code
        for part in name.split("."):
            build = getattr(build, part, None)
        if not callable(build):
            message = f"{path.name} must define a function {name}() that returns (module, inputs)"
            raise ProblemError("load", message)
        built = build()
    except ProblemError:
        raise
    except (Exception, SystemExit) as error:
        place = _place(path, error) if path.is_file() else request.module
        raise ProblemError("load", f"{place}: {describe(error)}{_remedy(error)}") from error
    module, inputs, targets = _unpack(f"{name}() in {path.name}", built)
    args, kwargs = ((), inputs) if isinstance(inputs, dict) else (tuple(inputs), {})
    further = ("loss", "optimizer", "parallelize")
    training = {each: getattr(code, each) for each in further if hasattr(code, each)}
    return path, Built(module, args, kwargs, targets, training)


def _remedy(error: BaseException) -> str:
    is_absent = isinstance(error, ModuleNotFoundError) and error.name not in CUDA_PACKAGES
    return ". --with adds a package, and --python brings your own environment" if is_absent else ""


def import_roots(folder: Path) -> list[Path]:
    return [root for root in (folder, folder / "src") if root.is_dir()]


def _import_named(name: str, folder: Path) -> ModuleType:
    _prepare_import(import_roots(folder)[::-1], name)
    return importlib.import_module(name)


def _prepare_import(folders: list[Path], program: str) -> None:
    for folder in map(str, folders):
        if folder not in sys.path:
            sys.path.insert(0, folder)
    # A script that parses its arguments would otherwise find the runner's.
    sys.argv = [program]
    # Cached bytecode would litter the user's folder, and can miss a quick edit.
    sys.dont_write_bytecode = True


def _is_own(module: ModuleType) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file, str) and Path(file).is_file() and not is_installed(file)


def packages_of(path: Path) -> list[Path]:
    """Those that the file lies in, outermost first. One needs no `__init__.py` to be imported."""
    regular = itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents)
    levels = [0]
    with suppress(SyntaxError, ValueError):
        tree = ast.parse(path.read_bytes())
        levels += [node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return list(path.parents)[: max(len(list(regular)), *levels)][::-1]


def module_name(path: Path) -> str:
    # Dynamo finds a function's globals through sys.modules. The hash keeps a file called
    # `torch.py` or `model.py` from replacing another module there.
    own = "tpucheck_model_" + hashlib.sha256(bytes(path)).hexdigest()[:8]
    return ".".join([*(folder.name for folder in packages_of(path)), own])


def _import(path: Path) -> ModuleType:
    name = module_name(path)
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None:
        raise ProblemError("load", f"{path.name} is not a .py file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _prepare_import([each.parent for each in (path, *packages_of(path)[:1])], str(path))
    if spec.parent:
        importlib.import_module(spec.parent)
    exec(compile(path.read_bytes(), str(path), "exec"), module.__dict__)
    return module


def _place(path: Path, error: BaseException) -> str:
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    return f"{path.name}, line {lines[-1]}" if lines else path.name


def _unpack(where: str, built: object) -> tuple[torch.nn.Module, Any, list[torch.Tensor]]:
    if not isinstance(built, tuple | list) or len(built) not in (2, 3):
        got = f"{len(built)} values" if isinstance(built, tuple | list) else type(built).__name__
        raise ProblemError("load", f"{where} must return (module, inputs), but returned {got}")
    module, inputs, *rest = built
    if not isinstance(module, torch.nn.Module):
        got = f"the class {module.__name__}" if isinstance(module, type) else type(module).__name__
        raise ProblemError("load", f"{where} must return a torch.nn.Module first, not {got}")
    targets = list(rest[0]) if rest and isinstance(rest[0], tuple | list) else rest
    if not all(isinstance(target, torch.Tensor) for target in targets):
        raise ProblemError("load", f"{where} must return only tensors third, as its loss's targets")
    if isinstance(inputs, torch.Tensor):
        return module, (inputs,), targets
    # A tokenizer's output is a mapping, but no dict.
    if hasattr(inputs, "keys") and all(isinstance(key, str) for key in inputs):
        return module, dict(inputs), targets
    if not isinstance(inputs, tuple | list):
        raise ProblemError(
            "inputs",
            f"{where} must return inputs as a tuple of arguments or a dict of keyword arguments "
            f"with string keys, not {type(inputs).__name__}",
        )
    return module, inputs, targets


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
            in_eval_mode(module)(*args, **kwargs)


def _check_devices(path: Path, module: torch.nn.Module, inputs: object) -> None:
    given = [("an input", tensor) for tensor in tensors_within({"": inputs}).values()]
    for name, tensor in named_tensors(module) + given:
        if tensor.device.type != "cpu":
            raise ProblemError(
                "load",
                f"build() in {path.name} must leave everything on the CPU, "
                f"but {name} is on {tensor.device.type}",
            )


def _commonest_dtype(module: torch.nn.Module) -> str | None:
    sizes: Counter[str] = Counter()
    for parameter in module.parameters():
        sizes[dtype_name(parameter.dtype)] += parameter.numel()
    return sizes.most_common(1)[0][0] if sizes else None
