import io
import json

import pytest
import torch
import transformers
from tiny_models import (
    SIZES,
    WORDS,
    bert,
    edit_config,
    identical,
    llama,
    load_path,
    loss_of,
    problem,
    run,
    same_weights,
    save,
)
from tpucheck_runner.core.subject import InputRequest

OWN_CODE = """
import torch, transformers

class OwnConfig(transformers.PreTrainedConfig):
    model_type = "own"

class OwnModel(transformers.PreTrainedModel):
    config_class = OwnConfig

    def __init__(self, config):
        super().__init__(config)
        self.embeddings = torch.nn.Embedding(300, 6)
        self.register_buffer("scale", torch.arange(6.0), persistent=False)
        self.post_init()

    def forward(self, input_ids):
        return self.embeddings(input_ids) * self.scale
"""


def test_text_is_prose_with_one_row_full_and_one_partly_padded(tmp_path):
    subject = load_path(save(bert(), tmp_path))
    batch = subject.make_batch(InputRequest())
    assert batch.kwargs["attention_mask"].sum(1).tolist() == [32, 24]
    assert WORDS.index("[UNK]") not in batch.kwargs["input_ids"]
    assert torch.equal(batch.padding_masks[0], batch.kwargs["input_ids"] != 0)
    assert identical(batch.kwargs, subject.make_batch(InputRequest()).kwargs)
    assert not identical(batch.kwargs, subject.make_batch(InputRequest(seed=1)).kwargs)


def test_sizes_are_honoured_up_to_the_models_limit(tmp_path):
    config = transformers.RobertaConfig(**SIZES)
    subject = load_path(save(transformers.RobertaModel(config), tmp_path))
    assert run(subject, batch=3, length=62)[0].shape == (3, 62, 24)
    assert run(subject, batch=1, length=1)[0].shape == (1, 1, 24)
    assert problem(run, subject, length=63).startswith("not-applicable")
    assert problem(run, subject, batch=0).startswith("inputs")


def test_tied_weights_stay_tied_without_an_alarm(tmp_path):
    subject = load_path(save(llama(tie_word_embeddings=True), tmp_path))
    assert subject.missing_weights == []
    assert subject.module.lm_head.weight is subject.module.model.embed_tokens.weight


def test_a_decoder_saved_with_its_cache_on_exports(tmp_path):
    subject = load_path(save(llama(use_cache=True), tmp_path))
    batch = subject.make_batch(InputRequest())
    program = torch.export.export(subject.module, (), batch.kwargs)
    assert torch.allclose(program.module()(**batch.kwargs).logits, run(subject).logits)
    assert subject.decoding == "causal"
    assert batch.targets["labels"][1, -1] == -100


def test_an_encoder_decoder_returns_no_cache_and_its_mask_fits_only_the_encoder(tmp_path):
    config = transformers.T5Config(vocab_size=len(WORDS), d_model=24, d_ff=40, num_layers=1)
    subject = load_path(save(transformers.T5ForConditionalGeneration(config), tmp_path))
    shapes = {name: value.shape[:2] for name, value in run(subject).items()}
    assert shapes == {"logits": (2, 16), "encoder_last_hidden_state": (2, 32)}
    assert subject.decoding == "seq2seq"
    assert loss_of(subject) > 0


def test_an_encoder_decoder_classifier_makes_its_own_decoder_input(tmp_path):
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_labels": 3}
    config = transformers.BartConfig(vocab_size=len(WORDS), eos_token_id=3, **sizes)
    subject = load_path(save(transformers.BartForSequenceClassification(config), tmp_path))
    assert run(subject).logits.shape == (2, 3)
    assert loss_of(subject) > 0


def test_a_head_without_weights_is_recorded_and_the_same_on_every_load(tmp_path):
    edit_config(save(bert(), tmp_path), architectures=["BertForSequenceClassification"])
    first = load_path(tmp_path)
    torch.rand(3)
    assert first.missing_weights == ["classifier.bias", "classifier.weight"]
    assert same_weights(first, load_path(tmp_path))


def test_bfloat16_weights_load_as_float32_and_their_dtype_is_recorded(tmp_path):
    edit_config(save(llama().bfloat16(), tmp_path), dtype="float16")
    subject = load_path(tmp_path)
    assert run(subject).logits.dtype == torch.float32
    assert subject.checkpoint_dtype == "bfloat16"


def test_own_code_needs_the_flag_and_keeps_the_buffers_that_it_computes(tmp_path, monkeypatch):
    from safetensors.torch import save_file

    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", tmp_path / "code")
    monkeypatch.syspath_prepend(tmp_path / "code")
    (tmp_path / "own.py").write_text(OWN_CODE)
    classes = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    save_file({"embeddings.weight": torch.ones(300, 6)}, tmp_path / "model.safetensors")
    assert problem(load_path, tmp_path).startswith("remote-code")
    for _ in range(2):
        subject = load_path(tmp_path, allow_remote_code=True)
        assert run(subject)[0, 0].tolist() == [0, 1, 2, 3, 4, 5]


def test_a_pickle_needs_the_flag(tmp_path):
    module = bert()
    (save(module, tmp_path) / "model.safetensors").unlink()
    torch.save(module.state_dict(), tmp_path / "pytorch_model.bin")
    assert problem(load_path, tmp_path).startswith("pickle-only")
    loaded = load_path(tmp_path, allow_pickle=True).module
    assert identical(loaded.state_dict(), module.state_dict())


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda f: edit_config(f, quantization_config={"bits": 4}), "quantized"),
        (lambda f: edit_config(f, model_type="unheard-of"), "unsupported-format"),
        (lambda f: (f / "model.safetensors").rename(f / "model.gguf"), "unsupported-format"),
        (lambda f: (f / "model.safetensors").unlink(), "has no weights"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut short"), "load: cannot"),
        (lambda f: (f / "config.json").write_text("{"), "load: cannot read"),
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
    ],
)
def test_a_folder_that_cannot_load_gets_its_reason(tmp_path, spoil, expected):
    spoil(save(bert(), tmp_path))
    assert expected in problem(load_path, tmp_path)


@pytest.mark.parametrize(
    ("head", "labels", "has_pairs"),
    [
        ("BertForMaskedLM", 2, False),
        ("BertForTokenClassification", 5, False),
        ("BertForSequenceClassification", 3, False),
        ("BertForSequenceClassification", 1, True),
        ("BertForQuestionAnswering", 2, True),
    ],
)
def test_each_head_gets_its_own_kind_of_text_and_labels(tmp_path, head, labels, has_pairs):
    subject = load_path(save(bert(head, num_labels=labels), tmp_path))
    assert subject.architecture == head
    assert subject.make_batch(InputRequest()).kwargs["token_type_ids"].any() == has_pairs
    assert loss_of(subject) > 0
