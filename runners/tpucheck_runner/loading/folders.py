"""Telling from a folder's files which library loads it."""

from pathlib import Path

from tpucheck_runner.core.subject import LoadRequest, ProblemError, Subject
from tpucheck_runner.loading.adapters import load_adapter
from tpucheck_runner.loading.checkpoint import Checkpoint, main_component, open_checkpoint
from tpucheck_runner.loading.diffusers_models import load_diffusers
from tpucheck_runner.loading.sentence_encoders import add_sentence_steps, sentence_steps
from tpucheck_runner.loading.timm_models import load_timm
from tpucheck_runner.loading.transformers_models import load_transformers


def load_folder(folder: Path, request: LoadRequest) -> Subject:
    if not folder.is_dir():
        raise ProblemError("load", f"{folder} is not a folder")
    if (component := main_component(folder)) != folder:
        subject = load_folder(component, request)
        subject.notes.append(f"only the pipeline's {component.name} is checked")
        return subject
    has_base = request.base_location or not (folder / "config.json").is_file()
    if (folder / "adapter_config.json").is_file() and has_base:
        checkpoint = open_checkpoint(folder, request.allow_pickle, "adapter_config.json")
        subject = load_adapter(checkpoint, request)
    else:
        checkpoint = open_checkpoint(folder, request.allow_pickle)
        subject = _load_checkpoint(checkpoint, request)
    subject.checkpoint_dtype = checkpoint.dtype()
    return subject


def _load_checkpoint(checkpoint: Checkpoint, request: LoadRequest) -> Subject:
    if "_class_name" in checkpoint.config:
        return load_diffusers(checkpoint)
    if "architecture" in checkpoint.config and "model_type" not in checkpoint.config:
        return load_timm(checkpoint)
    steps = sentence_steps(checkpoint.folder)
    # Sentence encoders often keep the name of the head that they were pretrained with.
    subject = load_transformers(checkpoint, request, task="" if steps else None)
    if steps:
        add_sentence_steps(subject, steps)
    return subject
