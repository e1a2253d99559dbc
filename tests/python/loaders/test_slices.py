"""Plans for models of their real size, which are built with no weights."""

import math

import pytest
import torch
import transformers
from tpucheck_runner.core.subject import LoadRequest, ProblemError
from tpucheck_runner.loading import heads, plan_slice

LIMIT = 3e9


def shapes_of(config):
    with torch.device("meta"):
        module = heads.usual_heads(config.model_type)[0](config)
    return {name: list(tensor.shape) for name, tensor in module.state_dict().items()}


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
