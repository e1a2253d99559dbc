"""Whether a shrunken model still has each kind of layer, told from the modules that it builds.

Some models choose a layer's kind by its number, which no list in their config shows.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress

import torch

from tpucheck_runner.loading.shrinking.depth import FEWEST_LAYERS
from tpucheck_runner.loading.shrinking.settings import Settings

DEPTHS_TO_TRY = (FEWEST_LAYERS, 3, 4, 6, 8, 12)


class Kinds:
    """`outline` builds a model without memory."""

    def __init__(self, whole: Settings, outline: Callable[[Settings], torch.nn.Module]) -> None:
        self._outline = outline
        # Modules with no weights, such as dropout, come and go with a layer's number.
        parts = (part for part in self._first_built([whole]).modules() if [*part.parameters()])
        self._wanted = _class_names(parts)

    def enough_layers(self, shrunken: Callable[[int], Iterable[Settings]]) -> int:
        """The least depth that keeps the most kinds."""
        lost: dict[int, int] = {}
        for depth in DEPTHS_TO_TRY:
            lost[depth] = len(self._lost_in(self._first_built(shrunken(depth))))
            if not lost[depth]:
                break
        return min(lost, key=lost.__getitem__)

    def notes(self, module: torch.nn.Module) -> list[str]:
        lost = ", ".join(self._lost_in(module))
        return [f"shrinking left out {lost}, so that code is unchecked"] if lost else []

    def _lost_in(self, module: torch.nn.Module) -> list[str]:
        return sorted(self._wanted - _class_names(module.modules()))

    def _first_built(self, candidates: Iterable[Settings]) -> torch.nn.Module:
        """Empty where none builds, as some default configs do not until they are shrunk."""
        for settings in candidates:
            with suppress(Exception):
                return self._outline(settings)
        return torch.nn.Module()


def _class_names(parts: Iterable[torch.nn.Module]) -> set[str]:
    return {type(part).__name__ for part in parts}
