"""Experts and tokens, of which a slice keeps only the first where one layer would not fit."""

import re
from dataclasses import dataclass

from tpucheck_runner.loading.shrinking.counts import CHOSEN_EXPERTS, EXPERTS
from tpucheck_runner.loading.shrinking.settings import Settings, lists, numbers, sections
from tpucheck_runner.loading.shrinking.vocabulary import TOKENS

FEWEST_TOKENS = 1000
EXPERT_ROWS = r"\.(experts|gate|router|(in|out)put_linear)\.|expert_bias|e_score"
TOKEN_ROWS = r"emb|wte|shared\.|head|output\.weight|cls\.|vocab"
_EXPERT = re.compile(r"experts\.(?:expert_)?(\d+)\.")


@dataclass(frozen=True)
class Count:
    noun: str
    # The settings that give it, and the tensors that may have a row for each.
    settings: str
    tensors: str
    whole: int
    fewest: int
    step: int = 1

    def halved(self, kept: int) -> int:
        return min(kept, max(self.fewest, kept // 2 // self.step * self.step))

    def shape_of(self, name: str, shape: list[int], kept: int) -> list[int] | None:
        """None for a tensor that is left out."""
        own = _EXPERT.search(name) if self.noun == "experts" else None
        if own:
            return shape if int(own[1]) < kept else None
        has_rows = shape[:1] == [self.whole] and re.search(self.tensors, name)
        return [kept, *shape[1:]] if has_rows else shape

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


def counts_in(settings: Settings) -> list[Count]:
    def largest(pattern: str) -> int:
        return max((v for s in sections(settings) for v in numbers(s, pattern).values()), default=1)

    groups = largest("n_group|num_expert_group")
    # A router takes the two best of each group, and then its experts from the best groups.
    in_a_group = max(2, -(-largest(CHOSEN_EXPERTS) // largest("topk_group")))
    experts, tokens = largest(EXPERTS), largest("vocab_size")
    return [
        Count("experts", EXPERTS, EXPERT_ROWS, experts, groups * in_a_group, groups),
        Count("tokens", "vocab_size", TOKEN_ROWS, tokens, FEWEST_TOKENS),
    ]
