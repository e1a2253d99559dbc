"""Tiny checkpoints that the tests save themselves, and shorthands for loading and running them."""

import json

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch.utils._pytree import tree_leaves
from tpucheck_runner.core.subject import InputRequest, LoadRequest, ProblemError
from tpucheck_runner.inputs.prose import SENTENCES
from tpucheck_runner.loading import load

SPLITTER = pre_tokenizers.Whitespace()
PROSE = {word for word, _ in SPLITTER.pre_tokenize_str(" ".join(SENTENCES))}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *sorted(PROSE)]
SIZES = {
    "vocab_size": len(WORDS),
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 64,
}


def save(module, folder, tokenizer=True):
    module.save_pretrained(folder)
    if tokenizer:
        words = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, "[UNK]"))
        words.pre_tokenizer = SPLITTER
        words.post_processor = processors.TemplateProcessing(
            single="[CLS] $A [SEP]",
            pair="[CLS] $A [SEP] $B:1 [SEP]:1",
            special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
        )
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=words,
            pad_token="[PAD]",
            model_input_names=["input_ids", "token_type_ids", "attention_mask"],
        ).save_pretrained(folder)
    return folder


def bert(head="BertModel", **settings):
    return getattr(transformers, head)(transformers.BertConfig(**SIZES | settings))


def llama(**settings):
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES | settings))


def edit_config(folder, **settings):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def load_path(path, kind="folder", **options):
    return load(LoadRequest(kind, str(path), str(path), **options))


def load_arch(model_type, **options):
    return load(LoadRequest("arch", model_type, f"arch:{model_type}", **options))


def run(subject, **request):
    batch = subject.make_batch(InputRequest(**request))
    with torch.no_grad():
        return subject.module(*batch.args, **batch.kwargs)


def loss_of(subject):
    batch = subject.make_batch(InputRequest())
    return subject.module(**batch.kwargs, **batch.targets).loss


def identical(first, second):
    pairs = zip(tree_leaves(first), tree_leaves(second), strict=True)
    return all(a is b or a.numpy().tobytes() == b.numpy().tobytes() for a, b in pairs)


def same_weights(first, second):
    return identical(first.module.state_dict(), second.module.state_dict())


def problem(action, *args, **kwargs):
    with pytest.raises(ProblemError) as caught:
        action(*args, **kwargs)
    assert "\n" not in str(caught.value)
    return f"{caught.value.reason}: {caught.value}"
