"""What a loader hands to the rest of the runner: a module, and a way to feed it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch


class ProblemError(Exception):
    """A step before the device that could not be done, such as `load` or `inputs`."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class LoadRequest:
    # `config`: a folder with no weights, to be shrunk and seeded like an `arch`.
    kind: Literal["folder", "script", "arch", "config"]
    # A path, or the architecture's type.
    location: str
    # The model's canonical key, which selects its entry in models/overrides.json.
    key: str
    # The folder of the base model, for an adapter.
    base_location: str | None = None
    # For a script: a module to import from the folder `location`, and the function to call.
    module: str | None = None
    builder: str | None = None
    # For an architecture that is not transformers'.
    library: str | None = None
    seed: int = 0
    allow_remote_code: bool = False
    allow_pickle: bool = False


@dataclass(frozen=True)
class InputRequest:
    """Sizes left as None take the modality's default: two items, and 32 tokens of text."""

    seed: int = 0
    batch: int | None = None
    length: int | None = None
    file: str | None = None
    # What that file holds, if it is texts: each is one, or a pair.
    texts: list[list[str]] | None = None


@dataclass
class Batch:
    """Arguments for one call, on the CPU."""

    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    # Boolean [batch, length] masks, True at real positions. Each may apply to the outputs whose
    # leading dimensions it matches, so no two have the same shape.
    padding_masks: list[torch.Tensor] = field(default_factory=list)
    # Further keyword arguments, such as `labels`, with which the model returns its own `loss`.
    targets: dict[str, Any] = field(default_factory=dict)
    # What the user's own loss takes after the model's output.
    loss_arguments: list[torch.Tensor] = field(default_factory=list)


@dataclass
class Subject:
    """A float32 module in eval mode on the CPU. The same request always gives the same weights."""

    module: torch.nn.Module
    # Raises ProblemError("not-applicable") for a size that the model cannot take.
    make_batch: Callable[[InputRequest], Batch]
    architecture: str
    library: str
    modality: str
    # Whether `InputRequest.length` changes the inputs.
    has_length: bool = False
    # Set where the module decodes with a KV cache, through transformers' `past_key_values`.
    decoding: Literal["causal", "seq2seq"] | None = None
    checkpoint_dtype: str | None = None
    missing_weights: list[str] = field(default_factory=list)
    unused_weights: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # For a user's input file: tokenises texts or pairs of texts, and bounds the token ids.
    batch_from_texts: Callable[[list[tuple[str, str | None]], InputRequest], Batch] | None = None
    vocabulary: int | None = None
    # The Python modules that are the model's own code, whose variables are part of its state.
    own_modules: list[str] = field(default_factory=list)
    # The user's own `loss`, `optimizer` and `parallelize`, by those names.
    training: dict[str, Any] = field(default_factory=dict)
