import pytest
import torch
from tiny_models import load_arch, problem
from tpucheck_runner.core.placement import HOST
from tpucheck_runner.core.subject import InputRequest
from tpucheck_runner.workloads.generate import PADDED_MASK, STEPS, TOKENS, Generate


def prepared(model_type):
    subject = load_arch(model_type)
    case = Generate(subject, subject.make_batch(InputRequest()), seed=0)
    case.prepare()
    return case


@pytest.mark.parametrize(
    ("model_type", "hands_over"),
    [("llama", False), ("bert-generation", True), ("moonshine", True)],
)
def test_each_step_gives_the_logits_of_transformers_own_generate(model_type, hands_over):
    case = prepared(model_type)
    assert case.plan.hands_over is hands_over
    ours = case.observe(HOST)
    prompt = case.arguments.rebuilt(case.inputs())
    theirs = case.module.generate(
        **prompt,
        max_new_tokens=STEPS,
        eos_token_id=None,
        decoder_start_token_id=prompt.get("decoder_input_ids", torch.zeros(1, 1))[0, 0].item(),
        use_cache=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    assert torch.equal(theirs.sequences[:, -STEPS:-1], case.prepared[TOKENS])
    for step, logits in enumerate(theirs.logits):
        torch.testing.assert_close(ours[f"logits:step{step}"], logits, atol=1e-4, rtol=1e-4)


def test_a_vision_language_model_decodes_a_padded_prompt():
    mask = prepared("qwen2_vl").prepared[PADDED_MASK]
    assert mask[:, 0].tolist() == [1, 0]


@pytest.mark.parametrize("model_type", ["bamba", "hrm_text", "inkling2_loop_text"])
def test_a_shrunken_model_has_the_layers_that_its_cache_expects(model_type):
    assert prepared(model_type).prepared[TOKENS].shape == (2, STEPS - 1)


def test_a_model_that_ignores_the_cache_that_it_is_handed_does_not_decode():
    assert problem(prepared, "xlm").endswith("This model returns no KV cache.")
