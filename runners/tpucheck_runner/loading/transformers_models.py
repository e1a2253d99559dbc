"""A transformers checkpoint, with the head that it was saved with."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights

from tpucheck_runner.core.subject import LoadRequest, ProblemError, Subject
from tpucheck_runner.inputs.feed import Feed, working_feed
from tpucheck_runner.inputs.problems import describe
from tpucheck_runner.inputs.traits import Traits
from tpucheck_runner.loading import heads
from tpucheck_runner.loading.checkpoint import Checkpoint
from tpucheck_runner.loading.describing import plain_forward, subject_of
from tpucheck_runner.loading.overrides import Override, override_for, patch
from tpucheck_runner.loading.repeatable import as_float32_eval

TOKENIZER_FILES = ("tokenizer*", "vocab.*", "*.model", "*.spm", "*.tiktoken")
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


def load_transformers(
    checkpoint: Checkpoint, request: LoadRequest, task: str | None = None, **settings: Any
) -> Subject:
    """`task` asks for another head than the checkpoint's, and `settings` change its config."""
    override = override_for(request.key)
    config = read_transformers_config(checkpoint.folder, checkpoint.config, request)
    config.update(settings)
    head = heads.head_for(config.model_type, task) if task is not None else None
    module, report = (head or choose_head(config, override, request)).from_pretrained(
        checkpoint.folder,
        config=config,
        dtype=torch.float32,
        variant=checkpoint.variant,
        use_safetensors=not checkpoint.is_pickle,
        trust_remote_code=request.allow_remote_code,
        local_files_only=True,
        output_loading_info=True,
    )
    _restore_buffers(module)
    _fill_forgotten(module, report["missing_keys"])
    as_float32_eval(module)
    plain_forward(module)
    traits = Traits(module, heads.tasks_of(module), declared=override.inputs)
    notes = _attach_processors(traits, checkpoint.folder, request.allow_remote_code)
    subject = subject_of(_feed(traits))
    if subject.has_length and traits.tokenizer is None:
        notes.append("there is no tokenizer, so the text is seeded token ids")
    subject.notes += notes
    subject.missing_weights = sorted(report["missing_keys"])
    subject.unused_weights = sorted(report["unexpected_keys"])
    return subject


def read_transformers_config(folder: Path, stored: dict[str, Any], request: LoadRequest) -> Any:
    model_type = stored.get("model_type")
    if model_type not in transformers.CONFIG_MAPPING:
        if "auto_map" not in stored:
            what = f"the model type {model_type}" if model_type else "a config with no model_type"
            raise ProblemError(
                "unsupported-format", f"transformers {transformers.__version__} cannot load {what}"
            )
        if not request.allow_remote_code:
            raise ProblemError(
                "remote-code", "the model brings its own code; pass --allow-remote-code to run it"
            )
    config = transformers.AutoConfig.from_pretrained(
        folder, trust_remote_code=request.allow_remote_code, local_files_only=True
    )
    if changes := override_for(request.key).config:
        settings = config.to_dict()
        patch(settings, changes)
        config = type(config).from_dict(settings)
    return config


def choose_head(config: Any, override: Override, request: LoadRequest) -> Any:
    if override.head:
        return getattr(transformers, override.head)
    own_code = getattr(config, "auto_map", {})
    loaders = {
        str(target).rpartition(".")[2]: getattr(transformers, name)
        for name, target in own_code.items()
        if name.startswith("AutoModel") and hasattr(transformers, name)
    }
    named = (config.architectures or [None])[0]
    if request.allow_remote_code and loaders:
        return loaders.get(str(named)) or next(iter(loaders.values()))
    if head := heads.saved_head(config):
        return head
    if named in loaders:
        raise ProblemError(
            "remote-code", f"{named} is the model's own code; pass --allow-remote-code to run it"
        )
    return heads.head_for(config.model_type, "") or heads.usual_heads(config.model_type)[0]


def _feed(traits: Traits) -> Feed:
    """The inputs declared for the architecture are a last resort: a processor knows better."""
    try:
        return working_feed(traits)
    except ProblemError:
        declared = override_for(f"arch:{traits.config.model_type}").inputs
        if not declared:
            raise
    return working_feed(replace(traits, declared=declared))


def _restore_buffers(module: Any) -> None:
    """transformers builds on the meta device, which loses buffers that only `__init__` fills."""
    stored = module.state_dict().keys()
    computed = {name: buffer for name, buffer in module.named_buffers() if name not in stored}
    is_foreign = not type(module).__module__.startswith("transformers.")
    if not computed or not (is_foreign or any(b.isnan().any() for b in computed.values())):
        return
    with init_empty_weights(include_buffers=False):
        twin = type(module)(module.config)
    for name, buffer in computed.items():
        buffer.copy_(twin.get_buffer(name))


def _fill_forgotten(module: torch.nn.Module, missing: set[str]) -> None:
    """Seeds the missing weights that the model's own initialisation passes over."""
    for name, parameter in module.named_parameters():
        if name in missing and parameter.isnan().any():
            torch.nn.init.normal_(parameter, std=0.02)


def _attach_processors(traits: Traits, folder: Path, allow_remote_code: bool) -> list[str]:
    """Returns a note for each that the folder has but that cannot be loaded."""
    names = " ".join(traits.parameters)
    wanted = {
        "tokenizer": ("AutoTokenizer", TOKENIZER_FILES, "input_ids" in names),
        "image_processor": ("AutoImageProcessor", PROCESSOR_FILES, "pixel_values" in names),
        "feature_extractor": (
            "AutoFeatureExtractor",
            PROCESSOR_FILES,
            "input_features" in names or "input_values" in names,
        ),
    }
    notes = []
    # In a diffusers pipeline, text_encoder_2 goes with the tokenizer in tokenizer_2.
    sibling = folder.with_name(folder.name.replace("text_encoder", "tokenizer"))
    folder = sibling if sibling.is_dir() else folder
    for role, (loader, patterns, is_needed) in wanted.items():
        if is_needed and any(any(folder.glob(pattern)) for pattern in patterns):
            try:
                processor = getattr(transformers, loader).from_pretrained(
                    folder, trust_remote_code=allow_remote_code, local_files_only=True
                )
                setattr(traits, role, processor)
            except Exception as error:
                notes.append(f"the {role.replace('_', ' ')} does not load: {describe(error)}")
    tokenizer = traits.tokenizer
    is_classifier = "SEQUENCE_CLASSIFICATION" in traits.tasks
    if is_classifier and tokenizer and getattr(traits.config, "pad_token_id", 0) is None:
        # A decoder's classifier finds each row's last token by the padding that follows it.
        padding = tokenizer.pad_token_id
        traits.config.pad_token_id = tokenizer.eos_token_id if padding is None else padding
    return notes
