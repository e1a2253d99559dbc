"""Everything that a transformers model tells us about its inputs."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from tpucheck_runner.inputs.declared import InputSpec

Arguments = dict[str, Any]
# Makes the arguments of one modality for so many rows.
Source = Callable[[torch.Generator, int], Arguments]

DEFAULT_ROWS = 2
DEFAULT_LENGTH = 32


@dataclass
class Traits:
    module: Any
    # Suffixes of transformers' MODEL_FOR_* tables that list the module's class.
    tasks: frozenset[str]
    tokenizer: Any = None
    image_processor: Any = None
    feature_extractor: Any = None
    declared: dict[str, InputSpec | None] = field(default_factory=dict)
    synthetic: bool = False

    @property
    def config(self) -> Any:
        return self.module.config

    @cached_property
    def parameters(self) -> frozenset[str]:
        dropped = {name for name, spec in self.declared.items() if spec is None}
        return frozenset(inspect.signature(self.module.forward).parameters) - dropped

    def accepted(self, arguments: Arguments) -> Arguments:
        return {name: value for name, value in arguments.items() if name in self.parameters}

    def part(self, *words: str) -> Any:
        """The first nested config whose name holds one of the words, or else the main one."""
        nested = list(configs(self.config))
        return next((c for word in words for name, c in nested if word in name), self.config)


def configs(config: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """A config and, after it, all that it nests."""
    yield name, config
    for key, value in vars(config).items():
        if hasattr(value, "model_type") and hasattr(value, "to_dict"):
            yield from configs(value, key)


def setting(config: Any, *names: str, default: Any = None) -> Any:
    """The first of these settings that a config, or one nested in it, gives."""
    for _, candidate in configs(config):
        for name in names:
            value = vars(candidate).get(candidate.attribute_map.get(name, name))
            if value is not None:
                return value
    return default
