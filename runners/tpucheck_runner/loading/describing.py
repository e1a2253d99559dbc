"""The Subject for a transformers model and its feed."""

from typing import Literal

import torch
from transformers import PreTrainedModel

from tpucheck_runner.core.subject import Subject
from tpucheck_runner.inputs.feed import Feed
from tpucheck_runner.inputs.traits import configs
from tpucheck_runner.loading.entry_points import entry_point_notes, give_entry_point


def plain_forward(module: torch.nn.Module) -> None:
    """A cache object in the output cannot be exported or compared, and a tuple has no names."""
    # Encoders and decoders often keep their own copy of the config.
    owners = [part for part in module.modules() if isinstance(part, PreTrainedModel)]
    for config in (config for owner in owners for _, config in configs(owner.config)):
        if hasattr(config, "use_cache"):
            config.use_cache = False
        config.return_dict = True
    give_entry_point(module)


def subject_of(feed: Feed) -> Subject:
    module = feed.traits.module
    takes_prose = feed.reads_text and feed.traits.tokenizer is not None
    unfed = feed.unfed + [name for name, spec in feed.traits.declared.items() if spec is None]
    notes = [f"the {name} input is not fed, so its branch is unchecked" for name in unfed]
    if feed.rows == 1:
        notes.append("it takes only one row, so padding is unchecked")
    return Subject(
        module=module,
        make_batch=feed.make_batch,
        architecture=type(module).__name__,
        library="transformers",
        modality=feed.modality,
        has_length=feed.reads_text or feed.has_decoder,
        decoding=_decoding(feed),
        notes=notes + entry_point_notes(module),
        batch_from_texts=feed.batch_from_texts if takes_prose else None,
        vocabulary=feed.text.vocabulary if hasattr(feed.text.config, "vocab_size") else None,
    )


def _decoding(feed: Feed) -> Literal["causal", "seq2seq"] | None:
    traits = feed.traits
    if not traits.module.can_generate() or not traits.parameters & {"cache", "past_key_values"}:
        return None
    if feed.has_decoder:
        return "seq2seq"
    return "causal" if feed.reads_text and "input_ids" not in traits.declared else None
