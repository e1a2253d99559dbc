"""Plans for models of their real size, which are built with no weights."""

import math
import sys

import pytest
import torch
import transformers
from tpucheck_runner.core.subject import LoadRequest, ProblemError
from tpucheck_runner.loading import heads, plan_slice
from transformers.core_model_loading import revert_weight_conversion

LIMIT = 3e9


def shapes_of(config):
    with torch.device("meta"):
        module = heads.usual_heads(config.model_type)[0](config)
    as_saved = revert_weight_conversion(module, module.state_dict())
    return {name: list(tensor.shape) for name, tensor in as_saved.items()}


def planned(tmp_path, model_type, limit=LIMIT, **settings):
    """Also proves that the slice's config builds exactly the tensors that are fetched."""
    whole, part = tmp_path / "whole", tmp_path / "part"
    config = transformers.AutoConfig.for_model(model_type, **settings)
    config.architectures = [heads.usual_heads(model_type)[0].__name__]
    config.save_pretrained(whole)
    (whole / "tokenizer.json").write_text("{}")
    part.mkdir()
    plan = plan_slice(LoadRequest("config", str(whole), "model"), shapes_of(config), limit, part)
    fetched = {tensor["name"]: tensor["shape"] for tensor in plan["tensors"]}
    assert fetched == shapes_of(transformers.AutoConfig.from_pretrained(part))
    assert 4 * sum(map(math.prod, fetched.values())) == plan["float32Bytes"] <= limit
    assert (part / "tokenizer.json").exists() == ("tokens" not in plan["slice"])
    return plan["slice"]


def kept(found):
    return [stack["kept"] for stack in found["layers"]]


def test_as_many_of_the_first_layers_as_fit(tmp_path):
    assert planned(tmp_path, "llama") == {
        "layers": [{"stack": "model.layers", "kept": [0, 1], "of": 32}]
    }


def test_a_vocabulary_that_leaves_no_room_is_cut(tmp_path):
    found = planned(tmp_path, "llama", vocab_size=128256, pad_token_id=128004)
    assert found["tokens"] == {"kept": 64128, "of": 128256}


@pytest.mark.parametrize(
    ("model_type", "limit", "needed"),
    [("gemma3_text", LIMIT, {0, 5}), ("qwen3_next", LIMIT, {0, 3}), ("deepseek_v3", 8e9, {0, 3})],
)
def test_each_kind_of_layer_is_kept(tmp_path, model_type, limit, needed):
    assert needed <= set(kept(planned(tmp_path, model_type, limit))[0])


def test_experts_are_cut_to_no_fewer_than_a_token_takes(tmp_path):
    assert planned(tmp_path, "mixtral")["experts"] == {"kept": 2, "of": 8}


def test_kinds_that_follow_from_a_layers_number_leave_no_gap(tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "vocab_size": 1000}
    assert kept(planned(tmp_path, "jamba", 7e7, **sizes)) == [[0, 1, 2, 3, 4]]


def test_both_towers_of_a_multimodal_model_are_sliced(tmp_path):
    assert sorted(stack["of"] for stack in planned(tmp_path, "llava")["layers"]) == [24, 32]


def test_weights_that_depend_on_the_depth_are_refused(tmp_path):
    with pytest.raises(ProblemError, match="describes another model"):
        planned(tmp_path, "gemma3n_text", 2.4e10)


def test_a_backbones_stage_that_is_as_long_as_a_stack_stays_whole(tmp_path):
    stacks = {stack["stack"] for stack in planned(tmp_path, "detr", 1.4e8)["layers"]}
    assert stacks == {"model.encoder.layers", "model.decoder.layers"}


@pytest.mark.parametrize(
    ("model_type", "limit"),
    [("bart", 3e8), ("whisper", 6e7), ("modernbert", 2e8), ("gemma4_text", 1.2e10)],
)
def test_whatever_has_a_row_for_each_token_is_cut_with_them(tmp_path, model_type, limit):
    assert "tokens" in planned(tmp_path, model_type, limit)


def test_a_routers_bias_of_one_row_is_cut_with_the_experts(tmp_path):
    assert "experts" in planned(tmp_path, "ernie4_5_moe", num_hidden_layers=4)


def test_a_layer_that_is_as_wide_as_the_vocabulary_by_chance_stays_whole(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 4000, "vocab_size": 4000}
    assert planned(tmp_path, "llama", 4e6, **sizes)["tokens"] == {"kept": 1000, "of": 4000}


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        pytest.param("longcat_flash", {"num_layers": 1}, id="a router with further rows"),
        pytest.param("deepseek_v4", {"num_hidden_layers": 1}, id="a table of experts"),
    ],
)
def test_experts_that_cannot_be_cut_are_not(tmp_path, model_type, settings):
    with pytest.raises(ProblemError, match=r"smallest slice takes \d\d,\d{3}"):
        planned(tmp_path, model_type, 1e10, **settings)


def test_a_list_with_an_empty_place_is_a_stack(tmp_path):
    sizes = {"encoder_layers": 4, "decoder_layers": 4, "prediction_length": 12}
    assert kept(planned(tmp_path, "informer", 1e7, **sizes)) == [[0, 1, 2, 3]] * 2


def test_a_slice_that_would_lose_a_trained_weight_is_refused(tmp_path):
    config = transformers.AutoConfig.for_model("gemma3_text", architectures=["Gemma3ForCausalLM"])
    config.save_pretrained(tmp_path)
    shapes, apart = shapes_of(config), "layers.5.input_layernorm.weight"
    shapes[apart] = shapes.pop(f"model.{apart}")
    with pytest.raises(ProblemError, match=f"would not give model.{apart} its trained values"):
        plan_slice(LoadRequest("config", str(tmp_path), "model"), shapes, LIMIT, tmp_path)


def test_a_transformers_with_no_rules_for_renaming_still_slices(tmp_path, monkeypatch):
    config = transformers.AutoConfig.for_model("llama", architectures=["LlamaForCausalLM"])
    config.save_pretrained(tmp_path)
    shapes = shapes_of(config)
    monkeypatch.delattr(transformers, "conversion_mapping")
    monkeypatch.setitem(sys.modules, "transformers.conversion_mapping", None)
    plan = plan_slice(LoadRequest("config", str(tmp_path), "model"), shapes, LIMIT, tmp_path)
    assert kept(plan["slice"]) == [[0, 1]]
