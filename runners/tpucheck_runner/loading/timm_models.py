"""A timm checkpoint: `config.json` names the architecture and how to prepare its pictures."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from tpucheck_runner.core.subject import Batch, InputRequest, Subject
from tpucheck_runner.inputs.signals import pictures
from tpucheck_runner.inputs.traits import DEFAULT_ROWS
from tpucheck_runner.loading.checkpoint import Checkpoint


def load_timm(checkpoint: Checkpoint) -> Subject:
    import timm

    config = checkpoint.config
    settings = config.get("pretrained_cfg", config)
    options = dict(config.get("model_args", {}))
    if "num_classes" in config:
        options["num_classes"] = config["num_classes"]
    module = timm.create_model(
        config["architecture"],
        pretrained=False,
        pretrained_cfg_overlay=_overlay(settings),
        **options,
    )
    report = module.load_state_dict(_read_weights(checkpoint.weights[0]), strict=False)
    return replace(
        timm_subject(module, config["architecture"]),
        missing_weights=sorted(report.missing_keys),
        unused_weights=sorted(report.unexpected_keys),
    )


def timm_subject(module: torch.nn.Module, architecture: str) -> Subject:
    import timm

    data = timm.data.resolve_model_data_config(module)

    def make_batch(request: InputRequest) -> Batch:
        generator = torch.Generator().manual_seed(request.seed)
        images = pictures(generator, request.batch or DEFAULT_ROWS, *data["input_size"])
        mean, std = (torch.tensor(data[name]).view(-1, 1, 1) for name in ("mean", "std"))
        return Batch(args=((images - mean) / std,))

    return Subject(
        module=module,
        make_batch=make_batch,
        architecture=architecture,
        library="timm",
        modality="image",
    )


def _overlay(settings: dict[str, Any]) -> dict[str, Any]:
    kept = ("input_size", "fixed_input_size", "mean", "std")
    return {name: settings[name] for name in kept if name in settings}


def _read_weights(file: Path) -> Any:
    from timm.models import load_state_dict

    return load_state_dict(str(file), weights_only=True)
