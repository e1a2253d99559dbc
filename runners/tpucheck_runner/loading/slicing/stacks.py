"""A model's stacks of layers, as its config, its modules and its checkpoint each know them."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch

from tpucheck_runner.loading.shrinking import depth as depths
from tpucheck_runner.loading.shrinking.settings import Settings, lists, numbers, sections
from tpucheck_runner.loading.slicing.supply import Supply

DEPTHS = f"{depths.MAIN_DEPTH}|{depths.OTHER_DEPTHS}"
_LAYER = re.compile(r"(.+?)\.(\d+)\.(.+)")
_NUMBERING = re.compile(r"^_|idx|index|depth|layer_num|(^|_)id$")
# A feature with more values than this varies along the stack, and marks no kind.
MOST_KINDS = 4
# A checkpoint may hold this many layers more, which predict further tokens and are never run.
MOST_SPARE_LAYERS = 4


def layer_of(name: str) -> tuple[str, int, str] | None:
    """The stack, the number and the rest of a name such as `model.layers.3.mlp.weight`."""
    found = _LAYER.fullmatch(name)
    return (found[1], int(found[2]), found[3]) if found else None


@dataclass(frozen=True, eq=False)
class Stack:
    """All stacks of one depth. They are cut alike, so their names need not be matched."""

    depth: int
    # In the checkpoint, and in the module.
    prefixes: list[str]
    paths: list[str]
    kinds: list[str]

    def first_of_each_kind(self) -> list[int]:
        return sorted({self.kinds.index(kind) for kind in self.kinds})

    def cut(self, section: Settings, kept: list[int]) -> None:
        """Changes the settings of a section that has this depth."""
        if "stage_names" in section:
            section.pop("stage_names")
            section.pop("out_features", None)
        depths.keep_layers(section, self.depth, kept)
        section |= {n: len(kept) for n, v in numbers(section, DEPTHS).items() if v == self.depth}
        for name, first in numbers(section, depths.THRESHOLDS).items():
            section[name] = sum(layer < first for layer in kept)
        for name, taps in lists(section, depths.TAPS).items():
            section[name] = [sum(layer < tap for layer in kept) if tap > 0 else tap for tap in taps]

    def survives(self, whole: torch.nn.Module, part: torch.nn.Module, kept: list[int]) -> bool:
        for path in self.paths:
            before, after = (_features(each.get_submodule(path)) for each in (whole, part))
            telling = _telling(before)
            if _kinds(after, telling) != _kinds([before[layer] for layer in kept], telling):
                return False
        return True


def depths_of(section: Settings) -> set[int]:
    return {*numbers(section, DEPTHS).values()}


def find_stacks(settings: Settings, module: torch.nn.Module, supply: Supply) -> list[Stack]:
    stored: dict[str, set[int]] = defaultdict(set)
    filled: dict[str, set[str]] = defaultdict(set)
    for name in supply.shapes:
        if layer := layer_of(name):
            stored[layer[0]].add(layer[1])
            if target := supply.targets.get(name):
                filled[layer[0]].add((layer_of(target) or (target,))[0])
    lengths = {prefix: len(all_) for prefix, all_ in stored.items() if max(all_) < len(all_)}
    outermost = {
        path: layers
        for path, layers in module.named_modules()
        if isinstance(layers, torch.nn.ModuleList) and not layer_of(f"{path}.weight")
    }
    stacks = []
    declared = {depth for section in sections(settings) for depth in depths_of(section)}
    for depth in sorted(declared - {1}):
        spare = {*range(depth, depth + MOST_SPARE_LAYERS + 1)} - declared
        paths = [path for path, layers in outermost.items() if len(layers) == depth]
        # A backbone's stage may be as long by chance, and no setting would shorten it.
        own = {p: n for p, n in lengths.items() if filled[p].issubset(paths)}
        prefixes = [p for p, n in own.items() if n == depth]
        prefixes = prefixes or [p for p, n in own.items() if n in spare]
        if prefixes and paths:
            views = [_kinds(f, _telling(f)) for f in (_features(outermost[p]) for p in paths)]
            for section in sections(settings):
                if depth in depths_of(section):
                    views += [depths.layer_kinds(section, depth), _tapped(section, depth)]
            stacks.append(Stack(depth, prefixes, paths, [*map(str, zip(*views, strict=True))]))
    return stacks


def _tapped(section: Settings, depth: int) -> list[str]:
    """A layer whose output is used elsewhere is a kind of its own."""
    taps = {tap for each in lists(section, depths.TAPS).values() for tap in each}
    return [str(layer) * (layer in taps) for layer in range(depth)]


def _features(layers: Any) -> list[dict[str, Any]]:
    def of(layer: torch.nn.Module) -> dict[str, Any]:
        found: dict[str, Any] = {name: t.shape for name, t in layer.state_dict().items()}
        for path, part in layer.named_modules():
            found[path] = type(part).__name__
            for name, value in vars(part).items():
                if isinstance(value, int | str | None) and not _NUMBERING.search(name):
                    found[f"{path}:{name}"] = value
        return found

    # A list may hold one module several times, or None.
    return [{} if layer is None else of(layer) for layer in layers]


def _telling(layers: list[dict[str, Any]]) -> list[str]:
    names = sorted({name for layer in layers for name in layer})
    return [name for name in names if len({layer.get(name) for layer in layers}) <= MOST_KINDS]


def _kinds(layers: list[dict[str, Any]], telling: list[str]) -> list[str]:
    return [str([layer.get(name) for name in telling]) for layer in layers]
