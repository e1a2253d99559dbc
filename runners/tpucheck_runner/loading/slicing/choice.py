"""How much of each stack, and how many experts and tokens, fit within the limit."""

import copy
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tpucheck_runner.core.subject import ProblemError
from tpucheck_runner.loading.shrinking.settings import Settings, sections
from tpucheck_runner.loading.slicing.counts import Count
from tpucheck_runner.loading.slicing.stacks import Stack, depths_of, layer_of
from tpucheck_runner.loading.slicing.supply import Shapes

# A layer of a stack. None stands for all that is in no stack.
Place = tuple[Stack, int] | None
FLOAT32_BYTES = 4


class Choice:
    def __init__(
        self, shapes: Shapes, stacks: list[Stack], counts: list[Count], leave_gaps: bool
    ) -> None:
        self.shapes, self.stacks = shapes, stacks
        self.first = {count: count.whole for count in counts}
        self.kept = {stack: stack.first_of_each_kind() for stack in stacks}
        if not leave_gaps:
            self.kept = {stack: [*range(kept[-1] + 1)] for stack, kept in self.kept.items()}
        self._by_prefix = {prefix: stack for stack in stacks for prefix in stack.prefixes}

    def fit_within(self, limit: float) -> None:
        while (needed := self._total(self._sizes(self.first))) > limit:
            options = [self.first | {count: count.halved(n)} for count, n in self.first.items()]
            best = min(options, key=lambda n: self._total(self._sizes(n)), default=self.first)
            if self._total(self._sizes(best)) == needed:
                raise ProblemError("too-large", f"its smallest slice takes {needed / 1e6:,.2f} MB")
            self.first = best
        sizes = self._sizes(self.first)
        # The earliest layers come first, since they see the activations that they were trained on.
        full: set[Stack] = set()
        for number in range(max((stack.depth for stack in self.stacks), default=0)):
            for stack, kept in self.kept.items():
                if stack in full or number in kept or number >= stack.depth:
                    continue
                if self._total(sizes) + sizes[stack, number] > limit:
                    full.add(stack)
                else:
                    kept[:] = sorted([*kept, number])

    def _tensors(self, first: dict[Count, int]) -> Iterator[tuple[str, list[int], Place]]:
        for name, whole in self.shapes.items():
            shape: list[int] | None = whole
            for count, kept in first.items():
                shape = shape and count.shape_of(name, shape, kept)
            if shape is not None:
                prefix, number, _ = layer_of(name) or ("", 0, "")
                stack = self._by_prefix.get(prefix)
                yield name, shape, (stack, number) if stack else None

    def _sizes(self, first: dict[Count, int]) -> Counter[Place]:
        sizes = Counter[Place]()
        for _, shape, place in self._tensors(first):
            sizes[place] += FLOAT32_BYTES * math.prod(shape)
        return sizes

    def _total(self, sizes: Counter[Place]) -> int:
        layers = (sizes[stack, number] for stack, kept in self.kept.items() for number in kept)
        return sizes[None] + sum(layers)

    def with_counts_cut(self, settings: Settings) -> Settings:
        changed = copy.deepcopy(settings)
        for count, kept in self.first.items():
            count.cut(changed, kept)
        return changed

    def with_layers_cut(self, settings: Settings) -> Settings:
        changed = copy.deepcopy(settings)
        for section in sections(changed):
            # Shallowest first, so that a depth which was cut is not taken for another's.
            own = depths_of(section)
            for stack in (stack for stack in self.stacks if stack.depth in own):
                stack.cut(section, self.kept[stack])
        return changed

    def in_whole(self, weight: str) -> str:
        """The name that a weight of the slice has in the whole module."""
        path, number, rest = layer_of(weight) or ("", 0, "")
        stack = next((stack for stack in self.stacks if path in stack.paths), None)
        return f"{path}.{self.kept[stack][number]}.{rest}" if stack else weight

    def describe(self) -> dict[str, Any]:
        tensors = []
        for source, shape, place in self._tensors(self.first):
            name = source
            if place and (layer := layer_of(source)):
                if layer[1] not in (kept := self.kept[place[0]]):
                    continue
                name = f"{layer[0]}.{kept.index(layer[1])}.{layer[2]}"
            tensors.append({"name": name, "source": source, "shape": shape})
        layers = [
            {"stack": prefix, "kept": self.kept[stack], "of": stack.depth}
            for prefix, stack in self._by_prefix.items()
        ]
        cut = {c.noun: {"kept": n, "of": c.whole} for c, n in self.first.items() if n < c.whole}
        size = self._total(self._sizes(self.first))
        return {"slice": {"layers": layers, **cut}, "tensors": tensors, "float32Bytes": size}
