"""Which of a checkpoint's tensors fill which of a module's weights. Their names often differ."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    dot_natural_key,
    rename_source_key,
)

Shapes = dict[str, list[int]]


class Supply:
    def __init__(self, module: Any, shapes: Shapes) -> None:
        self.shapes = shapes
        self.weights = module.state_dict()
        self.targets = _targets(module, self.weights, shapes)
        self.sources: dict[str, list[str]] = defaultdict(list)
        for source, target in self.targets.items():
            self.sources[target].append(source)

    def share(self, weight: str) -> float:
        """Stored values for each of its own: 0 if it is missing, and over 1 if they are split."""
        stored = sum(math.prod(self.shapes[source]) for source in self.sources[weight])
        return stored / max(1, int(self.weights[weight].numel()))


def _targets(module: Any, weights: dict[str, Any], names: Iterable[str]) -> dict[str, str]:
    rules = get_model_conversion_mapping(module)
    renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
    converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
    targets = {}
    # Some rules hold only after another has matched, so the order is that of loading.
    for name in sorted(names, key=dot_natural_key):
        new, _ = rename_source_key(name, renamings, converters, module.base_model_prefix, weights)
        if found := next((each for each in (new, name) if each in weights), None):
            targets[name] = found
    return targets
