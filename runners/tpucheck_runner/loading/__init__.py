"""From a request to a float32 module that is the same in every process.

Loaders are imported on demand, so that a `.py` model does not wait for transformers.
"""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

from tpucheck_runner.core.subject import LoadRequest, ProblemError, Subject
from tpucheck_runner.inputs.problems import failing_as
from tpucheck_runner.inputs.user_inputs import checked_batches
from tpucheck_runner.loading.checkpoint import main_component, read_config
from tpucheck_runner.loading.repeatable import as_float32_eval, repeatable
from tpucheck_runner.loading.script import load_script

# transformers would otherwise look on the Hub for GPU kernels to put in place of some layers.
os.environ.setdefault("USE_HUB_KERNELS", "0")

SLOW_IMPORTS = (
    "timm",
    "torch._inductor.config",
    "transformers.generation.utils",
    "transformers.image_processing_backends",
    "transformers.modeling_layers",
    "transformers.modeling_utils",
    "transformers.models.auto.processing_auto",
    "tpucheck_runner.loading.folders",
    "tpucheck_runner.loading.synthetic",
)


def preload() -> None:
    """Imports what most models need, so that forked children need not. Runs no tensor op."""
    for name in SLOW_IMPORTS:
        importlib.import_module(name)


def notice_device() -> None:
    """transformers remembers what it saw at `preload`, and on a TPU it sees otherwise."""
    if memory := sys.modules.get("transformers.utils.import_utils"):
        for name in ("is_torch_flex_attn_available", "is_torch_tpu_available"):
            # Your own environment may bring an older transformers.
            if forget := getattr(getattr(memory, name, None), "cache_clear", None):
                forget()


def load(request: LoadRequest) -> Subject:
    with failing_as("load", "cannot load the model"), repeatable(request.seed):
        subject = _load_kind(request)
        as_float32_eval(subject.module)
    subject.make_batch = checked_batches(subject)
    return subject


def load_weightless(request: LoadRequest) -> Subject:
    """A transformers model at its full size on the meta device. Its batches are on the CPU."""
    from tpucheck_runner.loading.synthetic import load_on_meta

    if request.kind == "script":
        raise ProblemError("not-applicable", "a .py model cannot be built without its weights")
    with failing_as("load", "cannot build the model"):
        subject = load_on_meta(request)
    subject.make_batch = checked_batches(subject)
    return subject


def plan_slice(
    request: LoadRequest, shapes: dict[str, list[int]], limit: float, folder: Path
) -> dict[str, Any]:
    from tpucheck_runner.loading import slicing

    with failing_as("load", "cannot build the model"):
        return slicing.plan_slice(request, shapes, limit, folder)


def _load_kind(request: LoadRequest) -> Subject:
    if request.kind == "script":
        return load_script(request)
    if request.kind == "folder":
        from tpucheck_runner.loading.folders import load_folder

        return load_folder(Path(request.location).absolute(), request)
    if stored := _diffusers_config(request):
        from tpucheck_runner.loading.diffusers_configs import load_shrunken

        return load_shrunken(stored["_class_name"], stored, request.seed)
    if request.library:
        from tpucheck_runner.loading.named_vision import load_named

        return load_named(request)
    from tpucheck_runner.loading.synthetic import load_synthetic

    return load_synthetic(request)


def _diffusers_config(request: LoadRequest) -> dict[str, Any] | None:
    if request.kind == "config":
        stored = read_config(main_component(Path(request.location)) / "config.json")
        return stored if "_class_name" in stored else None
    return {"_class_name": request.location} if request.library == "diffusers" else None
