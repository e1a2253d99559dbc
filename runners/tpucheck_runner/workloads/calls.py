"""The names of each call's tensors. src/protocol/statistics.ts knows their prefixes too."""

import re

PREFIXES = ("", "second:", "third:")
_PREFIX = re.compile(r"second:|third:|step(\d+):")


def step_prefix(call: int) -> str:
    return f"step{call + 1}:" if call else ""


def call_of(name: str) -> int:
    found = _PREFIX.match(name)
    if not found:
        return 0
    return int(found[1]) - 1 if found[1] else PREFIXES.index(found[0])


def without_call(name: str) -> str:
    found = _PREFIX.match(name)
    return name[found.end() :] if found else name
