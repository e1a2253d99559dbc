"""Walking a config in its dictionary form."""

import re
from collections.abc import Iterator
from typing import Any

Settings = dict[str, Any]


def nested(settings: Settings) -> list[Settings]:
    return [
        value
        for name, value in settings.items()
        if isinstance(value, dict) and ("model_type" in value or name.endswith("_config"))
        if name != "per_layer_config"
    ]


def sections(settings: Settings) -> Iterator[Settings]:
    """The config and, after it, all that it nests."""
    yield settings
    for section in nested(settings):
        yield from sections(section)


def numbers(section: Settings, pattern: str) -> dict[str, int]:
    """The positive whole settings whose names match."""
    return {
        name: value
        for name, value in section.items()
        if type(value) is int and value > 0 and re.fullmatch(pattern, str(name))
    }


def lists(section: Settings, pattern: str = ".*") -> dict[str, list[Any]]:
    return {
        name: list(value)
        for name, value in section.items()
        if isinstance(value, list | tuple) and re.fullmatch(pattern, str(name))
    }


def is_staged(section: Settings) -> bool:
    """Whether this is a convolutional or hierarchical model, whose stages differ in width."""
    pattern = r"depths|hidden_sizes|stage_(?!names)\w+|blocks_per_stage|block_configs|embed_dims?"
    return bool(lists(section, pattern))


def cap(section: Settings, pattern: str, limit: int) -> None:
    """Lowers matching settings, and the items of matching lists, to the limit."""
    section |= {name: min(value, limit) for name, value in numbers(section, pattern).items()}
    for name, values in lists(section, pattern).items():
        section[name] = type(section[name])(min(v, limit) if type(v) is int else v for v in values)
