"""A small model with seeded weights, from an architecture's default config or a checkpoint's."""

import copy
import difflib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
import transformers

from tpucheck_runner.core.subject import InputRequest, LoadRequest, ProblemError, Subject
from tpucheck_runner.inputs.feed import Feed, untried_feed, working_feed
from tpucheck_runner.inputs.problems import tried
from tpucheck_runner.inputs.traits import Traits, configs, setting
from tpucheck_runner.loading import heads
from tpucheck_runner.loading.checkpoint import main_component, read_config
from tpucheck_runner.loading.describing import plain_forward, subject_of
from tpucheck_runner.loading.overrides import Override, override_for, patch
from tpucheck_runner.loading.repeatable import as_float32_eval
from tpucheck_runner.loading.seeding import level_convolutions, seed_weights
from tpucheck_runner.loading.shrinking import require_small, shrink
from tpucheck_runner.loading.shrinking.depth import FEWEST_LAYERS
from tpucheck_runner.loading.shrinking.kinds import Kinds
from tpucheck_runner.loading.transformers_models import choose_head, read_transformers_config


def load_synthetic(request: LoadRequest) -> Subject:
    config, classes, override = blueprint(request)
    settings = config.to_dict()
    shrunken = partial(_shrunken, settings, override)
    partial_feed: Feed | None = None
    errors: list[Exception] = []
    for head in classes:
        outline = partial(outline_of, head, type(config), request)
        kinds = Kinds(settings, outline)
        depths = dict.fromkeys([kinds.enough_layers(shrunken), FEWEST_LAYERS])
        for small in chain.from_iterable(map(shrunken, depths)):
            with tried(errors):
                require_small(outline(small))
                feed = _build(head, type(config).from_dict(small), override, request)
                if not feed.unfed:
                    return _finished(feed, kinds)
                partial_feed = partial_feed or feed
        if partial_feed:
            return _finished(partial_feed, kinds)
    raise errors[0]


def load_on_meta(request: LoadRequest) -> Subject:
    config, classes, override = blueprint(request)
    with torch.device("meta"):
        module = construct(classes[0], config, request)
    as_float32_eval(module)
    return subject_of(
        untried_feed(Traits(module, heads.tasks_of(module), declared=override.inputs))
    )


def _finished(feed: Feed, kinds: Kinds) -> Subject:
    level_convolutions(feed.traits.module, feed.make_batch(InputRequest()))
    subject = subject_of(feed)
    return replace(subject, notes=subject.notes + kinds.notes(subject.module))


def blueprint(request: LoadRequest) -> tuple[Any, list[Any], Override]:
    """The full-size config, the classes to try in order, and the exceptions that apply."""
    if request.kind == "arch":
        override = override_for(f"arch:{request.location}")
        config = _default_config(request.location, override)
        named = [getattr(transformers, override.head)] if override.head else []
        classes = named or heads.usual_heads(request.location)
        if not classes:
            raise ProblemError("load", f"transformers has no model class for {request.location}")
        return config, classes, override
    folder = main_component(Path(request.location))
    stored = read_config(folder / "config.json")
    if "model_type" not in stored:
        raise ProblemError("too-large", "only transformers models can be built without weights")
    config = read_transformers_config(folder, stored, request)
    for _, part in configs(config):
        # Seeded weights are plain float32, whatever the checkpoint's are.
        vars(part).pop("quantization_config", None)
    own, general = override_for(request.key), override_for(f"arch:{config.model_type}")
    override = Override(shrunk=own.shrunk or general.shrunk, inputs=own.inputs or general.inputs)
    return config, [choose_head(config, own, request)], override


def _default_config(model_type: str, override: Override) -> Any:
    if model_type not in transformers.CONFIG_MAPPING:
        close = difflib.get_close_matches(model_type, heads.architecture_types(), 1)
        hint = f"; did you mean arch:{close[0]}?" if close else ""
        raise ProblemError("load", f"transformers has no architecture {model_type}{hint}")
    config_class = transformers.CONFIG_MAPPING[model_type]
    # Top-level settings go through the constructor, which derives others from them.
    config = config_class(
        **{k: copy.deepcopy(v) for k, v in override.config.items() if "." not in k}
    )
    if deep := {path: value for path, value in override.config.items() if "." in path}:
        settings = config.to_dict()
        patch(settings, deep)
        config = config_class.from_dict(settings)
    return config


def _shrunken(settings: dict[str, Any], override: Override, depth: int) -> Iterator[dict[str, Any]]:
    """Smallest first. Some models tie their widths or picture size to what no rule can see."""
    seen: list[dict[str, Any]] = []
    for narrow, small_pictures in ((True, True), (True, False), (False, True), (False, False)):
        small = shrink(settings, narrow, small_pictures, depth)
        patch(small, override.shrunk)
        if small not in seen:
            seen.append(small)
            yield copy.deepcopy(small)


def construct(head: Any, config: Any, request: LoadRequest) -> Any:
    for _, part in configs(config):
        part.dtype = torch.float32
    if isinstance(head, type) and issubclass(head, torch.nn.Module):
        module = head(config)
    else:
        module = head.from_config(config, trust_remote_code=request.allow_remote_code)
    plain_forward(module)
    return module


def outline_of(
    head: Any, config_class: Any, request: LoadRequest, settings: dict[str, Any]
) -> torch.nn.Module:
    """The model without memory."""
    config = config_class.from_dict(copy.deepcopy(settings))
    with torch.device("meta"):
        module: torch.nn.Module = construct(head, config, request)
    return module


def _build(head: Any, config: Any, override: Override, request: LoadRequest) -> Feed:
    module = construct(head, config, request)
    as_float32_eval(module)
    seed_weights(module, request.seed)
    traits = Traits(module, heads.tasks_of(module), declared=override.inputs, synthetic=True)
    _attach_default_processors(traits)
    return working_feed(traits)


def _attach_default_processors(traits: Traits) -> None:
    """They need no files, and know the layouts of patches and tiles. Many types have none."""
    from transformers.models.auto.configuration_auto import model_type_to_module_name
    from transformers.models.auto.feature_extraction_auto import FEATURE_EXTRACTOR_MAPPING
    from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING

    kind = type(traits.config)
    if kind in FEATURE_EXTRACTOR_MAPPING:
        with suppress(ImportError, TypeError, ValueError):
            traits.feature_extractor = FEATURE_EXTRACTOR_MAPPING[kind]()
    whole = model_type_to_module_name(traits.config.model_type)
    if kind not in IMAGE_PROCESSOR_MAPPING and whole in transformers.CONFIG_MAPPING:
        # A tower has the processor of the model that it is a part of.
        kind = transformers.CONFIG_MAPPING[whole]
    if kind in IMAGE_PROCESSOR_MAPPING:
        with suppress(ImportError, TypeError, ValueError, KeyError):
            processor = IMAGE_PROCESSOR_MAPPING[kind]["torchvision"]()
            _fit_processor(processor, traits)
            traits.image_processor = processor


def _fit_processor(processor: Any, traits: Traits) -> None:
    tower = traits.part("vision")
    patch_size, side = setting(tower, "patch_size"), setting(tower, "image_size")
    if patch_size and type(getattr(processor, "patch_size", None)) is type(patch_size):
        processor.patch_size = patch_size
    if isinstance(side, int):
        for size in filter(None, (processor.size, processor.crop_size)):
            for name in ("height", "width", "shortest_edge"):
                if isinstance(size, dict) and size.get(name):
                    size[name] = side
                elif size.get(name):
                    setattr(size, name, side)
    if tilings := setting(traits.config, "image_grid_pinpoints"):
        processor.image_grid_pinpoints = tilings
