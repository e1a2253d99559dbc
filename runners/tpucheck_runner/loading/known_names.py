"""Helping with a name that a library does not know."""

import difflib
from collections.abc import Iterable


def nearest_hint(name: str, names: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, names, 3)
    return f"; the nearest are {', '.join(close)}" if close else ""
