"""Labels with which a model computes its own loss."""

import torch

from tpucheck_runner.inputs.traits import Arguments, Traits, setting

IGNORED = -100
LANGUAGE_TASKS = {"CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "MULTIMODAL_LM"}
CTC_LABELS = 5


def targets(traits: Traits, generator: torch.Generator, rows: int, kwargs: Arguments) -> Arguments:
    """Empty for heads whose loss needs a matching on the host, such as detectors."""
    tasks, classes = traits.tasks, traits.config.num_labels
    ids = kwargs.get("input_ids")

    def draw(high: int, *shape: int) -> torch.Tensor:
        return torch.randint(high, shape, generator=generator)

    def without_padding(labels: torch.Tensor) -> Arguments:
        mask = kwargs.get("attention_mask", torch.ones_like(labels))
        return {"labels": labels.masked_fill(mask == 0, IGNORED)}

    if ids is not None and "MASKED_LM" in tasks:
        # Asked for the very tokens that it sees, a trained model has almost no gradient.
        return without_padding(ids.roll(1, 1))
    if ids is not None and tasks & LANGUAGE_TASKS:
        return without_padding(ids)
    if ids is not None and "TOKEN_CLASSIFICATION" in tasks:
        return without_padding(draw(classes, *ids.shape))
    if ids is not None and "QUESTION_ANSWERING" in tasks:
        start = draw(max(1, ids.shape[1] // 2), rows)
        return {"start_positions": start, "end_positions": start + ids.shape[1] // 8}
    if "CTC" in tasks:
        blank = setting(traits.config, "pad_token_id", default=0)
        vocabulary = traits.config.vocab_size
        return {"labels": (blank + 1 + draw(vocabulary - 1, rows, CTC_LABELS)) % vocabulary}
    if "SEMANTIC_SEGMENTATION" in tasks and classes > 1:
        return {"labels": draw(classes, rows, *kwargs["pixel_values"].shape[-2:])}
    if any(task.endswith("CLASSIFICATION") and "ZERO_SHOT" not in task for task in tasks):
        if classes == 1 or traits.config.problem_type in (
            "regression",
            "multi_label_classification",
        ):
            return {"labels": torch.rand(rows, classes, generator=generator)}
        return {"labels": draw(classes, rows)}
    return {"return_loss": True} if rows > 1 else {}
