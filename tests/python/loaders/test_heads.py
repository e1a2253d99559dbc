from tpucheck_runner.loading import heads


def test_a_task_that_this_transformers_lacks_is_passed_over(monkeypatch):
    monkeypatch.setattr(heads, "PREFERRED_TASKS", ("OF_A_LATER_VERSION", *heads.PREFERRED_TASKS))
    assert heads.usual_heads("llama")[0].__name__ == "LlamaForCausalLM"
