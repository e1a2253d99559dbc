"""From a request to a float32 module that is the same in every process."""

import importlib
from pathlib import Path

from tpucheck_runner.feeding.problems import reported_as
from tpucheck_runner.loading.checkpoint import open_checkpoint
from tpucheck_runner.loading.repeatable import as_float32_eval, repeatable
from tpucheck_runner.loading.script import load_script
from tpucheck_runner.subject import LoadRequest, Subject

SLOW_IMPORTS = (
    "timm",
    "transformers.modeling_utils",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.processing_auto",
    "tpucheck_runner.loading.transformers_models",
)


def preload() -> None:
    """Imports what most models need, so that forked children need not. Runs no tensor op."""
    for name in SLOW_IMPORTS:
        importlib.import_module(name)


def load(request: LoadRequest) -> Subject:
    with reported_as("load", "cannot load the model"), repeatable(request.seed):
        path = Path(request.location).absolute()
        subject = load_script(path) if request.kind == "script" else _load_folder(path, request)
        as_float32_eval(subject.module)
    return subject


def _load_folder(folder: Path, request: LoadRequest) -> Subject:
    from tpucheck_runner.loading.timm_models import load_timm
    from tpucheck_runner.loading.transformers_models import load_transformers

    checkpoint = open_checkpoint(folder, request.allow_pickle)
    is_timm = "architecture" in checkpoint.config and "model_type" not in checkpoint.config
    subject = load_timm(checkpoint) if is_timm else load_transformers(checkpoint, request)
    subject.checkpoint_dtype = checkpoint.dtype()
    return subject
