"""`timm:NAME` and `torchvision:NAME`: the full-size model, with seeded weights and no download."""

from collections.abc import Collection

import timm
import torch
import torchvision

from tpucheck_runner.core.subject import Batch, InputRequest, LoadRequest, ProblemError, Subject
from tpucheck_runner.inputs.signals import pictures
from tpucheck_runner.inputs.traits import DEFAULT_ROWS
from tpucheck_runner.loading.known_names import nearest_hint
from tpucheck_runner.loading.seeding import level_convolutions, seed_weights
from tpucheck_runner.loading.timm_models import timm_subject

SIDE, FRAMES = 224, 16


def load_named(request: LoadRequest) -> Subject:
    name = request.location
    if request.library == "timm":
        _require_known("timm", name, timm.list_models())
        subject = timm_subject(timm.create_model(name, pretrained=False), name)
    else:
        _require_known("torchvision", name, torchvision.models.list_models())
        subject = _from_torchvision(name)
    seed_weights(subject.module.eval(), request.seed)
    level_convolutions(subject.module, subject.make_batch(InputRequest()))
    return subject


def _require_known(library: str, name: str, names: Collection[str]) -> None:
    if name not in names:
        raise ProblemError("load", f"{library} has no model {name}{nearest_hint(name, names)}")


def _from_torchvision(name: str) -> Subject:
    family = torchvision.models.get_model_builder(name).__module__.split(".")[2]
    if family == "quantization":
        raise ProblemError("quantized", f"{name} is a quantized model")
    # Their backbones would otherwise be downloaded.
    options = {"weights_backbone": None} if family in ("detection", "segmentation") else {}
    module = torchvision.models.get_model(name, weights=None, **options)
    preparation = next(iter(torchvision.models.get_model_weights(name))).transforms()
    side = getattr(module, "image_size", None) or getattr(preparation, "crop_size", [SIDE])[0]

    def make_batch(request: InputRequest) -> Batch:
        generator = torch.Generator().manual_seed(request.seed)
        rows = request.batch or DEFAULT_ROWS
        frames = {"video": FRAMES, "optical_flow": 2}.get(family, 1)
        images = pictures(generator, rows * frames, 3, side, side)
        if family == "detection":
            # A detector takes a list, and normalises it itself.
            return Batch(args=([image.clone() for image in images],))
        clips = (images * 4 - 2).unflatten(0, (rows, frames))
        if family == "video":
            return Batch(args=(clips.transpose(1, 2).contiguous(),))
        return Batch(args=tuple(frame.contiguous() for frame in clips.unbind(1)))

    return Subject(
        module=module,
        make_batch=make_batch,
        architecture=name,
        library="torchvision",
        modality="video" if family == "video" else "image",
    )
