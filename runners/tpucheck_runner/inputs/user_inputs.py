"""Fitting what a user asks for (sizes, or a file of inputs) to a model."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from tpucheck_runner.core.subject import Batch, InputRequest, ProblemError, Subject
from tpucheck_runner.inputs.input_files import Tensors, read_tensors
from tpucheck_runner.inputs.masks import padding_masks
from tpucheck_runner.inputs.problems import failing_as

TARGET_NAMES = ("labels", "start_positions", "end_positions")
TOKEN_NAMES = ("input_ids", "decoder_input_ids")
Parameter = inspect.Parameter


def checked_batches(subject: Subject) -> Callable[[InputRequest], Batch]:
    """The subject's `make_batch`, extended to input files, raising only ProblemError."""
    generate = subject.make_batch

    def make_batch(request: InputRequest) -> Batch:
        for name, size in (("batch", request.batch), ("length", request.length)):
            if size is not None and size < 1:
                raise ProblemError("inputs", f"the {name} must be at least 1, not {size}")
        with failing_as("inputs", "cannot build the inputs"):
            if request.file is None:
                return generate(request)
            return _from_file(subject, generate, Path(request.file), request)

    return make_batch


def _from_file(
    subject: Subject, generate: Callable[[InputRequest], Batch], file: Path, request: InputRequest
) -> Batch:
    if request.texts is not None:
        if subject.batch_from_texts is None:
            raise ProblemError(
                "inputs",
                f"{file.name} holds text, but {subject.architecture} has no text tokenizer",
            )
        pairs = [(text[0], text[1] if text[1:] else None) for text in request.texts]
        return subject.batch_from_texts(pairs, request)
    content = read_tensors(file)
    parameters = inspect.signature(subject.module.forward).parameters
    example = generate(InputRequest(seed=request.seed))
    known = dict(zip(parameters, example.args, strict=False)) | example.kwargs
    tensors = _named(content, list(known))
    _check_names(file, tensors, known, list(parameters.values()))
    models = known | example.targets
    kwargs = {name: _fitted(file, name, t, models.get(name)) for name, t in tensors.items()}
    _check_tokens(file, kwargs, subject.vocabulary)
    if "decoder_input_ids" in known and "decoder_input_ids" not in kwargs:
        rows = len(next(iter(kwargs.values())))
        filler = generate(replace(request, batch=rows, length=None, file=None))
        kwargs["decoder_input_ids"] = filler.kwargs["decoder_input_ids"]
    positional = list(known)[: len(example.args)]
    if missing := [name for name in positional if name not in kwargs]:
        raise ProblemError("inputs", f"{file.name} lacks {', '.join(missing)}")
    targets = {name: kwargs.pop(name) for name in TARGET_NAMES if name in kwargs.keys() - known}
    args = tuple(kwargs.pop(name) for name in positional)
    return Batch(args, kwargs, padding_masks(kwargs), targets)


def _named(tensors: Tensors, names: list[str]) -> Tensors:
    """`numpy.savez` calls positional arrays arr_0, arr_1 and so on."""
    positions = {f"arr_{index}": name for index, name in enumerate(names)}
    return {positions.get(name, name): tensor for name, tensor in tensors.items()}


def _check_names(
    file: Path, tensors: Tensors, known: dict[str, object], parameters: list[Parameter]
) -> None:
    # A catch-all **kwargs would swallow a misspelt name, so it does not count.
    named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    usual = ", ".join(known)
    for name in tensors:
        if name not in known and name not in (p.name for p in named):
            raise ProblemError(
                "inputs",
                f"{file.name} gives {name}, which the model does not take; it takes {usual}",
            )
    required = [p.name for p in named if p.default is p.empty]
    if missing := [name for name in required if name not in tensors]:
        raise ProblemError("inputs", f"{file.name} lacks {', '.join(missing)}")
    if known and not any(name in known and "mask" not in name for name in tensors):
        raise ProblemError("inputs", f"{file.name} lacks the model's inputs: {usual}")


def _fitted(file: Path, name: str, tensor: torch.Tensor, example: object) -> torch.Tensor:
    where = f"{name} in {file.name}"
    if not tensor.numel():
        raise ProblemError("inputs", f"{where} is empty")
    if not isinstance(example, torch.Tensor):
        return tensor.float() if tensor.is_floating_point() else tensor
    if tensor.ndim != example.ndim:
        raise ProblemError(
            "inputs",
            f"{where} has shape {list(tensor.shape)}, but the model takes "
            f"{example.ndim} dimensions, as in {list(example.shape)}",
        )
    fitted = tensor.to(example.dtype)
    if not example.is_floating_point() and not torch.equal(fitted.to(tensor.dtype), tensor):
        raise ProblemError("inputs", f"{where} must hold whole numbers")
    return fitted


def _check_tokens(file: Path, kwargs: Tensors, vocabulary: int | None) -> None:
    for name in kwargs.keys() & TOKEN_NAMES:
        ids = kwargs[name]
        if vocabulary and (outside := ids[(ids < 0) | (ids >= vocabulary)]).numel():
            raise ProblemError(
                "inputs",
                f"{name} in {file.name} holds {int(outside[0])}, "
                f"but the model's tokens are 0 to {vocabulary - 1}",
            )
        mask = kwargs.get(name.replace("input_ids", "attention_mask"))
        if mask is not None and mask.ndim == ids.ndim and mask.shape != ids.shape:
            raise ProblemError(
                "inputs",
                f"{name} in {file.name} has shape {list(ids.shape)}, "
                f"but its mask has {list(mask.shape)}",
            )
