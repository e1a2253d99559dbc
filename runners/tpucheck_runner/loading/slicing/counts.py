"""Experts and tokens, of which a slice keeps only the first where one layer would not fit."""

import copy
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from tpucheck_runner.loading.shrinking.counts import CHOSEN_EXPERTS, EXPERTS
from tpucheck_runner.loading.shrinking.settings import Settings, lists, numbers, sections
from tpucheck_runner.loading.shrinking.vocabulary import TOKENS
from tpucheck_runner.loading.slicing.supply import Supply

Outline = Callable[[Settings], torch.nn.Module]
FEWEST_TOKENS = 1000
_EXPERT = re.compile(r"experts\.(?:expert_)?(\d+)\.")


@dataclass(frozen=True, eq=False)
class Count:
    noun: str
    # The settings that give it.
    settings: str
    whole: int
    fewest: int
    step: int = 1
    # Stored tensors whose size owes nothing to it, even where a side is as long.
    unrelated: frozenset[str] = frozenset()

    def halved(self, kept: int) -> int:
        return min(kept, max(self.fewest, kept // 2 // self.step * self.step))

    def shape_of(self, name: str, shape: list[int], kept: int) -> list[int] | None:
        """None for a tensor that is left out."""
        if name in self.unrelated:
            return shape
        own = _EXPERT.search(name) if self.noun == "experts" else None
        if own:
            return shape if int(own[1]) < kept else None
        # Only the start of a tensor is fetched, so only its outermost side can be cut.
        for axis, side in enumerate(shape):
            if side > 1:
                return [*shape[:axis], kept if side == self.whole else side, *shape[axis + 1 :]]
        return shape

    def cut(self, settings: Settings, kept: int) -> None:
        for section in sections(settings):
            section |= {
                n: kept for n, v in numbers(section, self.settings).items() if v == self.whole
            }
        if self.noun == "tokens" and kept < self.whole:
            _move_special_tokens(settings, kept)


def _move_special_tokens(settings: Settings, kept: int) -> None:
    """To the end of what is kept."""
    moved: dict[int, int] = {}

    def place(token: object) -> object:
        if type(token) is not int or token < kept:
            return token
        return moved.setdefault(token, kept - 1 - len(moved) % (FEWEST_TOKENS // 2))

    for section in sections(settings):
        section |= {name: place(token) for name, token in numbers(section, TOKENS).items()}
        section |= {name: [*map(place, each)] for name, each in lists(section, TOKENS).items()}


def counts_in(settings: Settings, supply: Supply, outline: Outline) -> list[Count]:
    """Those that can be cut."""

    def largest(pattern: str) -> int:
        return max((v for s in sections(settings) for v in numbers(s, pattern).values()), default=1)

    groups = largest("n_group|num_expert_group")
    # A router takes the two best of each group, and then its experts from the best groups.
    in_a_group = max(2, -(-largest(CHOSEN_EXPERTS) // largest("topk_group")))
    experts, tokens = largest(EXPERTS), largest("vocab_size")
    declared = [
        Count("experts", EXPERTS, experts, groups * in_a_group, groups),
        Count("tokens", r"\w*vocab_size\w*", tokens, FEWEST_TOKENS),
    ]
    tried = (_tried(count, settings, supply, outline) for count in declared)
    return [count for count in tried if count]


def _tried(count: Count, settings: Settings, supply: Supply, outline: Outline) -> Count | None:
    """Builds the model with half as many, to see which weights follow, and if cuts fill them."""
    half, narrow = count.halved(count.whole), copy.deepcopy(settings)
    if half == count.whole:
        return None
    count.cut(narrow, half)
    try:
        weights = outline(narrow).state_dict()
        same = {name for name, t in weights.items() if t.shape == supply.weights[name].shape}
    except Exception:
        return None
    owners = {name.rpartition(".")[0] for name in supply.weights.keys() - same}
    tables = {n.rpartition(".")[0] for n, t in weights.items() if not t.is_floating_point()}
    # A router's table of integers would name experts that are gone.
    if count.noun == "experts" and owners & tables:
        return None
    count = replace(count, unrelated=frozenset(s for name in same for s in supply.sources[name]))
    for name in weights.keys() - same:
        cuts = (count.shape_of(s, supply.shapes[s], half) for s in supply.sources[name])
        if sum(map(math.prod, filter(None, cuts))) / weights[name].numel() != supply.share(name):
            return None
    return count
