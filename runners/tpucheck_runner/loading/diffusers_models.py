"""One component of a diffusers pipeline: a UNet, a diffusion transformer or an autoencoder."""

from typing import Any

import torch

from tpucheck_runner.core.subject import InputRequest, ProblemError, Subject
from tpucheck_runner.inputs.diffusion import diffusion_batches
from tpucheck_runner.loading.checkpoint import Checkpoint
from tpucheck_runner.loading.known_names import nearest_hint
from tpucheck_runner.loading.repeatable import as_float32_eval


def load_diffusers(checkpoint: Checkpoint) -> Subject:
    module, report = diffusers_class(checkpoint.config["_class_name"]).from_pretrained(
        checkpoint.folder,
        variant=checkpoint.variant,
        use_safetensors=not checkpoint.is_pickle,
        local_files_only=True,
        # Otherwise a missing weight is left on the meta device, and not initialised.
        low_cpu_mem_usage=False,
        output_loading_info=True,
    )
    subject = diffusers_subject(module)
    subject.missing_weights = sorted(report["missing_keys"])
    subject.unused_weights = sorted(report["unexpected_keys"])
    return subject


def diffusers_class(name: str) -> Any:
    import diffusers

    found = getattr(diffusers, name, None)
    if not (isinstance(found, type) and issubclass(found, torch.nn.Module)):
        hint = nearest_hint(name, dir(diffusers.models))
        message = f"diffusers {diffusers.__version__} has no model class {name}{hint}"
        raise ProblemError("unsupported-format", message)
    return found


def diffusers_subject(module: torch.nn.Module, synthetic: bool = False) -> Subject:
    as_float32_eval(module)
    make_batch = diffusion_batches(module, synthetic)
    return Subject(
        module=module,
        make_batch=make_batch,
        architecture=type(module).__name__,
        library="diffusers",
        modality="diffusion",
        has_length="encoder_hidden_states" in make_batch(InputRequest()).kwargs,
    )
