"""One component of a diffusers pipeline: a UNet, a diffusion transformer or an autoencoder."""

import torch

from tpucheck_runner.core.subject import InputRequest, ProblemError, Subject
from tpucheck_runner.inputs.diffusion import diffusion_batches
from tpucheck_runner.loading.checkpoint import Checkpoint
from tpucheck_runner.loading.repeatable import as_float32_eval


def load_diffusers(checkpoint: Checkpoint) -> Subject:
    import diffusers

    name = checkpoint.config["_class_name"]
    model_class = getattr(diffusers, name, None)
    if not (isinstance(model_class, type) and issubclass(model_class, torch.nn.Module)):
        raise ProblemError(
            "unsupported-format", f"diffusers {diffusers.__version__} has no model class {name}"
        )
    module, report = getattr(diffusers, name).from_pretrained(
        checkpoint.folder,
        variant=checkpoint.variant,
        use_safetensors=not checkpoint.is_pickle,
        local_files_only=True,
        # Otherwise a missing weight is left on the meta device, and not initialised.
        low_cpu_mem_usage=False,
        output_loading_info=True,
    )
    as_float32_eval(module)
    make_batch = diffusion_batches(module)
    return Subject(
        module=module,
        make_batch=make_batch,
        architecture=name,
        library="diffusers",
        modality="diffusion",
        has_length="encoder_hidden_states" in make_batch(InputRequest()).kwargs,
        missing_weights=sorted(report["missing_keys"]),
        unused_weights=sorted(report["unexpected_keys"]),
    )
