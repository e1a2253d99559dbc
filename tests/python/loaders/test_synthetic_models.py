import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from tiny_models import identical, load_arch, load_path, loss_of, problem, run, same_weights
from torch.utils._pytree import tree_leaves
from tpucheck_runner.core.subject import InputRequest, LoadRequest
from tpucheck_runner.loading import load_weightless
from tpucheck_runner.loading.heads import architecture_types
from tpucheck_runner.loading.overrides import OVERRIDES_FILE, read_overrides

ROOT = Path(__file__).parents[3]
SAMPLE = {
    "afmoe": "text",
    "bart": "text",
    "mamba2": "text",
    "swin": "image",
    "detr": "image",
    "videomae": "image",
    "wav2vec2": "audio",
    "whisper": "audio",
    "clip": "image-text",
    "llava": "image-text",
    "qwen2_vl": "image-text",
    "kosmos-2": "image-text",
    "instructblipvideo": "image-text",
    "inkling2_vision": "image",
    "voxtral_realtime_text": "text",
    "qwen3_asr": "audio-text",
    "patchtst": "time-series",
    "time_series_transformer": "time-series",
    "decision_transformer": "custom",
}
DIGEST = """
import hashlib, torch
from tpucheck_runner.loading import load
from tpucheck_runner.core.subject import InputRequest, LoadRequest
subject = load(LoadRequest("arch", "llava", "arch:llava"))
tensors = subject.module.state_dict() | subject.make_batch(InputRequest()).kwargs
digest = hashlib.sha256(b"".join(t.numpy().tobytes() for t in tensors.values())).hexdigest()
"""


def test_the_suite_lists_every_installed_architecture():
    lines = (ROOT / "models/suites/architectures.txt").read_text().splitlines()
    listed = [line for line in lines if not line.startswith("#")]
    assert listed == [f"arch:{name}" for name in architecture_types()]


@pytest.mark.parametrize(("model_type", "modality"), SAMPLE.items())
def test_a_shrunken_model_gives_repeatable_outputs_that_follow_its_inputs(model_type, modality):
    subject = load_arch(model_type)
    assert (subject.modality, subject.notes) == (modality, [])
    assert sum(p.numel() for p in subject.module.parameters()) < 40e6
    output = run(subject)
    assert identical(output, run(subject))
    first, other = tree_leaves(output)[0], tree_leaves(run(subject, seed=1))[0]
    assert 1e-2 < first.std() < 1e2
    assert (first - other).norm() > 0.01 * first.norm()


def test_a_model_that_refuses_two_rows_gets_one_and_says_so():
    subject = load_arch("tvp")
    assert subject.notes == ["it takes only one row, so padding is unchecked"]
    assert len(tree_leaves(run(subject))[0]) == 1


def test_each_stage_of_a_model_with_no_forward_is_called():
    subject = load_arch("bark")
    outputs = subject.module(**subject.make_batch(InputRequest()).kwargs)
    assert outputs.keys() == dict(subject.module.named_children()).keys()
    assert "each of its stages" in subject.notes[-1]


def test_a_tracker_carries_what_it_saw_in_one_frame_to_the_next():
    subject = load_arch("sam3_tracker_video")
    frames = subject.make_batch(InputRequest()).kwargs["pixel_values"]
    scores = [
        subject.module(torch.stack([first, frames[1]]))[1].object_score_logits
        for first in (frames[0], frames[0], -frames[0])
    ]
    assert scores[0] == scores[1] != scores[2]
    assert "frames of one video" in subject.notes[-1]


def test_another_process_builds_the_same_weights_and_inputs():
    here = {}
    exec(DIGEST, here)
    command = [sys.executable, "-c", DIGEST + "print(digest)"]
    there = subprocess.run(command, cwd=ROOT / "runners", capture_output=True, check=True)
    assert there.stdout.decode().split()[-1] == here["digest"]


def test_no_parameter_keeps_a_constant_default_and_all_get_gradients():
    subject = load_arch("afmoe")
    loss_of(subject).backward()
    for name, parameter in subject.module.named_parameters():
        assert parameter.std() > 0, name
        assert not parameter.requires_grad or 1e-6 < parameter.grad.norm() < 1e3, name
    assert not same_weights(subject, load_arch("afmoe", seed=1))


def test_each_kind_of_layer_survives():
    config = load_arch("qwen3_next").module.config
    assert config.layer_types == ["linear_attention", "full_attention"]
    assert config.num_key_value_heads < config.num_attention_heads


@pytest.mark.parametrize(
    ("model_type", "kind"),
    [
        ("recurrent_gemma", "RecurrentGemmaAttention"),
        ("nllb-moe", "NllbMoeSparseMLP"),
        ("granite_speech5_encoder", "GraniteSpeech5EncoderBlock"),
        ("sam3_lite_text_text_model", "Sam3LiteTextTextAttention"),
    ],
)
def test_a_kind_that_goes_by_the_number_of_its_layer_survives(model_type, kind):
    subject = load_arch(model_type)
    assert kind in {type(part).__name__ for part in subject.module.modules()}
    assert subject.notes == []


def test_a_kind_that_lies_too_deep_to_keep_is_named(tmp_path):
    config = transformers.RecurrentGemmaConfig(
        architectures=["RecurrentGemmaForCausalLM"], block_types=["recurrent"] * 20 + ["attention"]
    )
    config.save_pretrained(tmp_path)
    subject = load_path(tmp_path, "config")
    assert subject.module.config.num_hidden_layers == 2
    assert subject.notes == [
        "shrinking left out RecurrentGemmaAttention, so that code is unchecked"
    ]


def test_a_picture_changes_what_the_language_model_says():
    subject = load_arch("llava")
    kwargs = subject.make_batch(InputRequest()).kwargs
    changed = subject.module(**kwargs | {"pixel_values": -kwargs["pixel_values"]})
    assert not torch.allclose(changed.logits[0, -1], run(subject).logits[0, -1], atol=1e-3)


def test_trying_inputs_leaves_no_hook_or_cache_on_the_model():
    subject = load_arch("qwen2_vl")
    assert subject.module.model.rope_deltas is None
    assert not any(part._forward_hooks for part in load_arch("llava").module.modules())


def test_a_large_config_is_shrunk_or_built_whole_without_memory(tmp_path):
    config = transformers.LlamaConfig(architectures=["LlamaForCausalLM"], dtype="bfloat16")
    config.quantization_config = {"quant_method": "gptq", "bits": 4}
    config.save_pretrained(tmp_path)
    assert run(load_path(tmp_path, "config")).logits.shape[-1] < 1000
    whole = load_weightless(LoadRequest("config", str(tmp_path), "large"))
    assert sum(p.numel() for p in whole.module.parameters()) == 6_738_415_616
    assert all(p.is_meta and p.dtype == torch.float32 for p in whole.module.parameters())
    assert whole.make_batch(InputRequest()).kwargs["input_ids"].device.type == "cpu"


def test_a_misspelt_architecture_gets_a_suggestion():
    assert problem(load_arch, "lama").endswith("did you mean arch:llama?")


def test_the_shipped_overrides_name_real_architectures_and_classes():
    for key, override in read_overrides(OVERRIDES_FILE).items():
        assert not key.startswith("arch:") or key[5:] in architecture_types(), key
        assert override.head is None or override.head in dir(transformers), key


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"config": {}}, "it needs a reason"),
        ({"reason": "r", "tolerance": 1}, "unknown field tolerance"),
        ({"reason": "r", "config": []}, "config must be a dict"),
        ({"reason": "r", "inputs": {"x": {"shape": 3}}}, "the shape of x"),
        ({"reason": "r", "inputs": {"x": {"shape": [], "fill": "noise"}}}, "the fill of x"),
        ({"reason": "r", "inputs": {"x": {"shape": [], "fill": "integers"}}}, "x needs a value"),
    ],
)
def test_a_wrong_override_is_refused(tmp_path, entry, expected):
    (tmp_path / "overrides.json").write_text(json.dumps({"a/b": entry}))
    assert expected in problem(read_overrides, tmp_path / "overrides.json")


def test_experts_stay_wide_enough_for_grouped_products_in_bfloat16():
    subject = load_arch("gpt_oss")
    subject.module.bfloat16()
    assert subject.module(**subject.make_batch(InputRequest()).kwargs).logits.isfinite().all()
