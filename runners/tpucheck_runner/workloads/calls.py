"""The names of each call's tensors. src/protocol/statistics.ts knows their prefixes too."""

import re

SECOND = "second:"
_PREFIX = re.compile(r"second:|step(\d+):")


def step_prefix(call: int) -> str:
    return f"step{call + 1}:" if call else ""


def call_of(name: str) -> int:
    found = _PREFIX.match(name)
    return int(found[1] or 2) - 1 if found else 0


def without_call(name: str) -> str:
    found = _PREFIX.match(name)
    return name[found.end() :] if found else name
