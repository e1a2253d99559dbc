"""A PEFT adapter on its base model. It stays unmerged, as it is when people train it."""

from dataclasses import replace
from pathlib import Path

from tpucheck_runner.core.subject import LoadRequest, ProblemError, Subject
from tpucheck_runner.loading.checkpoint import Checkpoint, open_checkpoint
from tpucheck_runner.loading.transformers_models import load_transformers

TASKS = {
    "CAUSAL_LM": "CAUSAL_LM",
    "SEQ_2_SEQ_LM": "SEQ_TO_SEQ_CAUSAL_LM",
    "SEQ_CLS": "SEQUENCE_CLASSIFICATION",
    "TOKEN_CLS": "TOKEN_CLASSIFICATION",
    "QUESTION_ANS": "QUESTION_ANSWERING",
    "FEATURE_EXTRACTION": "",
}
CLASSIFIER_WEIGHTS = ("classifier.weight", "classifier.out_proj.weight", "score.weight")


def load_adapter(adapter: Checkpoint, request: LoadRequest) -> Subject:
    import peft

    base = open_checkpoint(_base_folder(adapter, request), request.allow_pickle)
    stored = peft.load_peft_weights(str(adapter.folder), device="cpu")
    # The adapter holds the classifier that it trained, and only that tells the number of classes.
    classes = [len(value) for name, value in stored.items() if name.endswith(CLASSIFIER_WEIGHTS)]
    settings = {"num_labels": classes[0]} if classes else {}
    task = TASKS.get(adapter.config.get("task_type") or "unknown")
    subject = load_transformers(base, replace(request, key=""), task, **settings)

    config = peft.PeftConfig.from_pretrained(str(adapter.folder))
    # Prompt learning refuses to load for training; the others would otherwise be frozen.
    config.inference_mode = config.is_prompt_learning
    model = peft.get_peft_model(subject.module, config)
    report = model.load_adapter(
        str(adapter.folder), "default", not config.is_prompt_learning, torch_device="cpu"
    )
    supplied = {name.removeprefix("base_model.model.") for name in stored}
    subject.missing_weights = sorted({*subject.missing_weights, *report.missing_keys} - supplied)
    subject.unused_weights = sorted([*subject.unused_weights, *report.unexpected_keys])
    subject.library = "peft"
    # Other methods change the base in place, which keeps its signature and its module names.
    if config.is_prompt_learning:
        model.prompt_encoder.requires_grad_()
        subject.module, subject.decoding = model, None
    return subject


def _base_folder(adapter: Checkpoint, request: LoadRequest) -> Path:
    named = adapter.config.get("base_model_name_or_path")
    location = request.base_location or named
    if not location or not Path(location).is_dir():
        raise ProblemError("load", f"the adapter's base model ({named}) is not on this machine")
    return Path(location)
