"""A smaller vocabulary, with its special tokens moved along."""

import re

from tpucheck_runner.loading.shrinking.settings import Settings, lists, numbers, sections

WIDEST_GAP = 300
SIZES = r"\w*vocab_size\w*|\w*vocab_offset|\w+_token_offset|\w+_group_vocab|num_\w+piece_labels"
TOKENS = r"\w+_id|\w+_token_ids|\w+_token_index|\w*suppress_tokens|\w+_token"
EMBEDDED_TOKENS = r"\w*(image|video|audio|vision|img)\w*_(token_id|token_index|patch_id)"


def shrink_vocabulary(settings: Settings) -> None:
    """Closes the wide gaps between all ids and sizes, which keeps their order and neighbours."""
    pattern = f"{SIZES}|{TOKENS}"
    found = {0}
    for section in sections(settings):
        found.update(numbers(section, pattern).values())
        found.update(v for vs in lists(section, pattern).values() for v in vs if type(v) is int)
    moved, previous = {0: 0}, 0
    for value in sorted(v for v in found if v > 0):
        moved[value] = moved[previous] + min(value - previous, WIDEST_GAP)
        previous = value
    for section in sections(settings):
        section |= {name: moved[value] for name, value in numbers(section, pattern).items()}
        for name, values in lists(section, pattern).items():
            section[name] = [moved.get(v, v) if type(v) is int else v for v in values]
    _cover_special_tokens(settings)


def _cover_special_tokens(settings: Settings) -> None:
    """Default configs often name tokens that lie beyond their default vocabulary."""
    for section in sections(settings):
        if (padding := section.get("pad_token_id")) and numbers(section, "vocab_size"):
            section["vocab_size"] = max(section["vocab_size"], padding + 1)
        embedded = max(numbers(section, EMBEDDED_TOKENS).values(), default=0)
        texts = [v for name, v in section.items() if re.match("text|language|llm", str(name))]
        for text in [section, *(text for text in texts if isinstance(text, dict))]:
            if numbers(text, "vocab_size"):
                text["vocab_size"] = max(text["vocab_size"], embedded + 1)
