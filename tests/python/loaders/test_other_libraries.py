import json

import pytest
import torch
from safetensors.torch import save_file
from tiny_models import bert, identical, llama, load_path, loss_of, problem, run, save
from tpucheck_runner.core.subject import InputRequest, LoadRequest
from tpucheck_runner.loading import load

BLOCKS = {"block_out_channels": (8,), "norm_num_groups": 4, "layers_per_block": 1}
UNET = BLOCKS | {
    "down_block_types": ("CrossAttnDownBlock2D",),
    "up_block_types": ("CrossAttnUpBlock2D",),
    "cross_attention_dim": 12,
    "attention_head_dim": 2,
    "sample_size": 8,
}
SDXL = {
    "addition_embed_type": "text_time",
    "addition_time_embed_dim": 4,
    "projection_class_embeddings_input_dim": 34,
}
DIT = {"num_layers": 1, "num_attention_heads": 2, "attention_head_dim": 8}
TEXT = {"joint_attention_dim": 12, "pooled_projection_dim": 10}
COMPONENTS = [
    ("UNet2DConditionModel", UNET),
    ("UNet2DConditionModel", UNET | SDXL),
    ("AutoencoderKL", BLOCKS),
    ("DiTTransformer2DModel", DIT | {"sample_size": 8}),
    ("SD3Transformer2DModel", DIT | TEXT | {"caption_projection_dim": 16, "sample_size": 8}),
    ("FluxTransformer2DModel", DIT | TEXT | {"num_single_layers": 1, "axes_dims_rope": (2, 2, 4)}),
]


def test_timm_pictures_follow_the_checkpoints_size(tmp_path):
    import timm

    module = timm.create_model("test_resnet", num_classes=7)
    save_file(module.state_dict(), tmp_path / "model.safetensors")
    config = {
        "architecture": "test_resnet",
        "num_classes": 7,
        "pretrained_cfg": {"input_size": [3, 48, 48]},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    subject = load_path(tmp_path)
    assert subject.make_batch(InputRequest(batch=3)).args[0].shape == (3, 3, 48, 48)
    assert identical(subject.module.state_dict(), module.state_dict())
    assert run(subject).shape == (2, 7)


def test_a_sentence_encoder_pools_only_real_tokens(tmp_path):
    save(bert("BertForMaskedLM"), tmp_path)
    steps = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
    listing = [{"path": p, "type": f"sentence_transformers.models.{kind}"} for p, kind in steps]
    (tmp_path / "modules.json").write_text(json.dumps(listing))
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    output = run(load_path(tmp_path))
    mean = output["last_hidden_state"][1, :24].mean(0)
    assert torch.allclose(output["sentence_embedding"][1], mean / mean.norm(), atol=1e-6)


@pytest.mark.parametrize(("name", "settings"), COMPONENTS)
def test_diffusers_components_run_on_derived_inputs(tmp_path, name, settings):
    import diffusers

    getattr(diffusers, name)(**settings).save_pretrained(tmp_path)
    subject = load_path(tmp_path)
    output = run(subject, batch=3).sample
    assert len(output) == 3
    assert output.isfinite().all()
    assert torch.equal(output, run(load_path(tmp_path), batch=3).sample)
    assert not torch.equal(output, run(subject, batch=3, seed=1).sample)


def load_diffusers_class(name):
    return load(LoadRequest("arch", name, f"diffusers:{name}", library="diffusers"))


@pytest.mark.parametrize("name", ["FluxTransformer2DModel", "UNet2DConditionModel", "VQModel"])
def test_a_diffusers_class_is_shrunk_and_seeded(name):
    subject = load_diffusers_class(name)
    assert (subject.architecture, subject.library) == (name, "diffusers")
    assert all(weight.std() > 0 for weight in subject.module.parameters())
    output = run(subject).sample
    assert 1e-2 < output.std() < 1e2
    assert torch.equal(output, run(load_diffusers_class(name)).sample)


def test_a_pipelines_config_is_shrunk_with_heads_of_their_true_size(tmp_path):
    stored = {"_class_name": "FluxTransformer2DModel", "guidance_embeds": True, "num_layers": 19}
    (tmp_path / "model_index.json").write_text("{}")
    (tmp_path / "transformer").mkdir()
    (tmp_path / "transformer/config.json").write_text(json.dumps(stored))
    subject = load(LoadRequest("config", str(tmp_path), "flux"))
    config = subject.module.config
    assert (config.num_layers, config.num_attention_heads, config.attention_head_dim) == (2, 4, 128)
    assert "guidance" in subject.make_batch(InputRequest()).kwargs


def test_an_unknown_diffusers_class_is_told_the_nearest():
    assert "FluxTransformer2DModel" in problem(load_diffusers_class, "FluxTransformerModel")


def test_a_pipeline_with_only_half_precision_files_loads_its_denoiser(tmp_path):
    import diffusers

    diffusers.UNet2DConditionModel(**UNET).half().save_pretrained(tmp_path / "unet", variant="fp16")
    (tmp_path / "model_index.json").write_text("{}")
    subject = load_path(tmp_path)
    assert subject.checkpoint_dtype == "float16"
    assert run(subject).sample.dtype == torch.float32


def adapt(folder, base, config):
    import peft

    save(base, folder / "base")
    model = peft.get_peft_model(base, config).eval()
    model.save_pretrained(folder / "adapter")
    return model, load_path(folder / "adapter", base_location=str(folder / "base"))


def test_a_lora_adapter_is_applied_to_its_base_and_can_train(tmp_path):
    import peft

    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    model, subject = adapt(tmp_path, llama(), config)
    logits = run(subject).logits
    assert torch.allclose(logits, model(**subject.make_batch(InputRequest()).kwargs).logits)
    assert not torch.allclose(logits, run(load_path(tmp_path / "base")).logits)
    assert subject.missing_weights == subject.unused_weights == []
    loss_of(subject).backward()
    assert all("lora" in n for n, p in subject.module.named_parameters() if p.grad is not None)
    assert "base model" in problem(load_path, tmp_path / "adapter")


def test_an_adapter_brings_its_own_classifier(tmp_path):
    import peft

    base = bert("BertForSequenceClassification", num_labels=5)
    save(base.bert, tmp_path / "base")
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS")).eval()
    model.save_pretrained(tmp_path / "adapter")
    subject = load_path(tmp_path / "adapter", base_location=str(tmp_path / "base"))
    expected = model(**subject.make_batch(InputRequest()).kwargs).logits
    assert torch.allclose(run(subject).logits, expected)
    assert subject.missing_weights == []


def test_a_learnt_prompt_is_put_before_the_text(tmp_path):
    import peft

    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    model, subject = adapt(tmp_path, llama(), config)
    expected = model(**subject.make_batch(InputRequest()).kwargs).logits
    assert expected.shape[1] == 35
    assert torch.allclose(run(subject).logits, expected)
