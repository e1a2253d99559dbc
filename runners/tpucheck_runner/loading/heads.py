"""Which class of a transformers architecture to build, and what it is for."""

import importlib
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any

import transformers
from transformers.models.auto import modeling_auto
from transformers.models.auto.configuration_auto import model_type_to_module_name

# An architecture often has several heads. The earliest is the one that people mostly run.
PREFERRED_TASKS = (
    "SEQ_TO_SEQ_CAUSAL_LM",
    "IMAGE_TEXT_TO_TEXT",
    "SPEECH_SEQ_2_SEQ",
    "MULTIMODAL_LM",
    "MASKED_LM",
    "CAUSAL_LM",
    "CTC",
    "ZERO_SHOT_IMAGE_CLASSIFICATION",
    "OBJECT_DETECTION",
    "ZERO_SHOT_OBJECT_DETECTION",
    "UNIVERSAL_SEGMENTATION",
    "DEPTH_ESTIMATION",
    "IMAGE_CLASSIFICATION",
    "VIDEO_CLASSIFICATION",
    "AUDIO_CLASSIFICATION",
    "SEMANTIC_SEGMENTATION",
)


@cache
def _tables() -> dict[str, dict[str, tuple[str, ...]]]:
    """Class names by task and model type. The task of the headless models is the empty string."""
    return {
        name.removeprefix("MODEL_").removeprefix("FOR_").removesuffix("MAPPING_NAMES").strip("_"): {
            model_type: (names,) if isinstance(names, str) else tuple(names)
            for model_type, names in table.items()
        }
        for name, table in vars(modeling_auto).items()
        if name.startswith("MODEL_") and name.endswith("MAPPING_NAMES")
    }


def architecture_types() -> list[str]:
    return sorted(_tables()[""])


def tasks_of(module: object) -> frozenset[str]:
    name = type(module).__name__
    listed = {t for t, table in _tables().items() if any(name in n for n in table.values())}
    # A checkpoint's own code is in no table, but follows the same naming.
    suffixes = {"ForCausalLM": "CAUSAL_LM", "ForMaskedLM": "MASKED_LM"}
    return frozenset(listed | {task for end, task in suffixes.items() if name.endswith(end)})


def head_for(model_type: str, task: str) -> Any:
    # An older transformers has no table for some tasks.
    names = _tables().get(task, {}).get(model_type)
    if not names:
        return None
    # A part of a larger model is listed in the tables, but not always exported.
    return getattr(transformers, names[0], None) or getattr(_code_of(model_type), names[0], None)


def _code_of(model_type: str) -> ModuleType | None:
    package = model_type_to_module_name(model_type)
    with suppress(ImportError):
        return importlib.import_module(f"transformers.models.{package}.modeling_{package}")
    return None


def saved_head(config: Any) -> Any:
    """The class that a checkpoint names, if this version of transformers has it."""
    classes = (getattr(transformers, name, None) for name in config.architectures or ())
    return next(filter(None, classes), None)


def usual_heads(model_type: str) -> list[Any]:
    """The most used head, and the headless model to fall back on."""
    preferred = next(filter(None, (head_for(model_type, t) for t in PREFERRED_TASKS)), None)
    heads = list(dict.fromkeys(filter(None, [preferred, head_for(model_type, "")])))
    return heads or list(filter(None, (head_for(model_type, task) for task in _tables())))[:1]
