"""A `forward` that takes tensors, for the models whose own does not, or that have none."""

import sys
from types import MethodType
from typing import Any

import torch
from transformers import PreTrainedModel

# Where the object to be followed is clicked, as a share of the picture's width and height.
CLICK = (0.4, 0.6)


def give_entry_point(module: Any) -> None:
    has_forward = type(module).forward is not torch.nn.Module.forward
    session = _session_class(module)
    # One that is prompted with text finds nothing in our pictures, and would pass on no work.
    if session and not hasattr(session, "add_prompt"):
        vars(module)["forward"] = MethodType(_track, module)
    elif not has_forward and hasattr(module, "encode"):
        vars(module)["forward"] = module.encode
    elif not has_forward and any(isinstance(part, PreTrainedModel) for part in module.children()):
        vars(module)["forward"] = MethodType(_call_stages, module)


def entry_point_notes(module: Any) -> list[str]:
    notes = {
        _track: "the rows are the frames of one video, in which one clicked object is followed",
        _call_stages: "it has no forward, so each of its stages is called by itself",
    }
    note = notes.get(getattr(module.forward, "__func__", module.forward))
    return [note] if note else []


def _session_class(module: Any) -> Any:
    """A tracker's `forward` takes one, and its code has it beside the model's class."""
    kind = type(module)
    name = kind.__name__.removesuffix("Model") + "InferenceSession"
    return getattr(sys.modules.get(kind.__module__), name, None)


def _track(module: Any, pixel_values: torch.Tensor) -> list[Any]:
    """Streams frames to a tracker, through a session that is kept on the frames' device."""
    device, (height, width) = pixel_values.device, pixel_values.shape[-2:]
    session = _session_class(module)(
        video_height=height,
        video_width=width,
        inference_device=device,
        inference_state_device=device,
        video_storage_device=device,
        dtype=pixel_values.dtype,
    )
    click = {
        "point_coords": pixel_values.new_tensor([[[[CLICK[0] * width, CLICK[1] * height]]]]),
        "point_labels": torch.ones(1, 1, 1, dtype=torch.int32, device=device),
    }
    session.add_point_inputs(session.obj_id_to_idx(1), 0, click)
    session.obj_with_new_inputs = [1]
    return [type(module).forward(module, session, frame=frame) for frame in pixel_values]


def _call_stages(module: Any, **inputs: torch.Tensor) -> dict[str, Any]:
    """`semantic.input_ids` goes to the stage `semantic`."""
    by_stage: dict[str, dict[str, torch.Tensor]] = {}
    for path, value in inputs.items():
        stage, _, name = path.partition(".")
        by_stage.setdefault(stage, {})[name] = value
    return {stage: getattr(module, stage)(**named) for stage, named in by_stage.items()}
