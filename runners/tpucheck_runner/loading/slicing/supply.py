"""Which of a checkpoint's tensors fill which of a module's weights. Their names often differ."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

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
    base, targets = f"{module.base_model_prefix}.", {}
    for name, new in _renamed(module, names):
        tries = (new.removeprefix(base), base + new, new, name)
        if found := next((each for each in tries if each in weights), None):
            targets[name] = found
    return targets


def _renamed(module: Any, names: Iterable[str]) -> list[tuple[str, str]]:
    try:
        from transformers import conversion_mapping
        from transformers import core_model_loading as loading
    except ImportError:
        # Your own environment may bring transformers 4, which has no such rules.
        return [(name, name) for name in names]
    rules = conversion_mapping.get_model_conversion_mapping(module)
    renamings = [rule for rule in rules if isinstance(rule, loading.WeightRenaming)]
    converters = [rule for rule in rules if isinstance(rule, loading.WeightConverter)]
    # Some rules hold only after another has matched, so the order is that of loading.
    ordered = sorted(names, key=loading.dot_natural_key)
    return [(name, loading.rename_source_key(name, renamings, converters)[0]) for name in ordered]
