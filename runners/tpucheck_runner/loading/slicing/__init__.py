"""Choosing the part of a checkpoint that fits, from its config and the shapes of its tensors."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from tpucheck_runner.core.subject import LoadRequest, ProblemError
from tpucheck_runner.loading.shrinking.settings import Settings
from tpucheck_runner.loading.slicing.choice import Choice
from tpucheck_runner.loading.slicing.counts import Outline, counts_in
from tpucheck_runner.loading.slicing.stacks import find_stacks
from tpucheck_runner.loading.slicing.supply import Shapes, Supply
from tpucheck_runner.loading.synthetic import blueprint, outline_of
from tpucheck_runner.loading.transformers_models import TOKENIZER_FILES

REPLACED_FILES = ("config.json", "*.safetensors*", "*.bin*", ".*")
# These hold token ids that a cut vocabulary lacks.
TOKEN_FILES = (*TOKENIZER_FILES, "generation_config.json")


def plan_slice(request: LoadRequest, shapes: Shapes, limit: float, folder: Path) -> dict[str, Any]:
    config, (head,), _ = blueprint(request)
    settings = config.to_dict()
    outline = partial(outline_of, head, type(config), request)
    whole = outline(settings)
    supply = Supply(whole, shapes)
    stacks = find_stacks(settings, whole, supply)
    counts = counts_in(settings, supply, outline)
    # Some configs tell a layer's kind by its number, and so can only lose their last layers.
    for leave_gaps in (True, False):
        choice = Choice(shapes, stacks, counts, leave_gaps)
        choice.fit_within(limit)
        if (part := _faithful_part(choice, settings, outline)) is not None:
            break
    else:
        raise ProblemError("too-large", "with fewer layers, its config describes another model")

    reply = choice.describe()
    if weight := _wrongly_filled(choice, supply, part, reply["tensors"]):
        raise ProblemError("too-large", f"a slice would not give {weight} its trained values")
    left_out = REPLACED_FILES + TOKEN_FILES * ("tokens" in reply["slice"])
    for file in Path(request.location).iterdir():
        if not any(map(file.match, left_out)):
            (folder / file.name).symlink_to(file)
    cut = choice.with_layers_cut(choice.with_counts_cut(settings))
    type(config).from_dict(cut).save_pretrained(folder)
    return reply


def _faithful_part(choice: Choice, settings: Settings, outline: Outline) -> torch.nn.Module | None:
    """The slice, if each layer that is kept, and all around them, is built as in the whole."""
    narrow = choice.with_counts_cut(settings)
    try:
        whole, part = outline(narrow), outline(choice.with_layers_cut(narrow))
    except Exception:
        return None
    inside = tuple(f"{path}." for stack in choice.stacks for path in stack.paths)

    def around(module: torch.nn.Module) -> dict[str, torch.Size]:
        return {n: t.shape for n, t in module.state_dict().items() if not n.startswith(inside)}

    is_faithful = around(whole) == around(part) and all(
        stack.survives(whole, part, choice.kept[stack]) for stack in choice.stacks
    )
    return part if is_faithful else None


def _wrongly_filled(
    choice: Choice, whole: Supply, module: torch.nn.Module, tensors: list[dict[str, Any]]
) -> str | None:
    """Loading seeds whatever is missing, and the slice would be judged as if it were trained."""
    part = Supply(module, {tensor["name"]: tensor["shape"] for tensor in tensors})
    origins = {tensor["name"]: tensor["source"] for tensor in tensors}
    for weight in part.weights:
        same = choice.in_whole(weight)
        sources = {origins[name] for name in part.sources[weight]}
        if not sources.issubset(whole.sources[same]) or part.share(weight) != whole.share(same):
            return same
    return None
