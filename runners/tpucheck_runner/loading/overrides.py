"""models/overrides.json: the exceptions that cannot be derived, each with its reason."""

import json
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from tpucheck_runner.inputs.declared import FILLS, InputSpec
from tpucheck_runner.inputs.problems import failing_as

OVERRIDES_FILE = Path(__file__).parents[3] / "models" / "overrides.json"
FIELD_TYPES = {"reason": str, "head": str, "config": dict, "shrunk": dict, "inputs": dict}


@dataclass(frozen=True)
class Override:
    reason: str = ""
    # The name of the transformers class to build.
    head: str | None = None
    # Settings by dotted path: `config` applies first, `shrunk` after a model has been shrunk.
    config: dict[str, Any] = field(default_factory=dict)
    shrunk: dict[str, Any] = field(default_factory=dict)
    # None withholds an argument that would otherwise be derived.
    inputs: dict[str, InputSpec | None] = field(default_factory=dict)


def override_for(key: str) -> Override:
    overrides = read_overrides(OVERRIDES_FILE)
    return overrides.get(key) or overrides.get(key.partition("@")[0], Override())


@cache
def read_overrides(file: Path) -> dict[str, Override]:
    """An entry's name may list several models, separated by spaces."""
    overrides: dict[str, Override] = {}
    with failing_as("load", f"cannot read {file.name}"):
        entries = json.loads(file.read_bytes()).items()
    for names, entry in entries:
        with failing_as("load", f"{file.name}, entry {names}"):
            for name in names.split():
                if name in overrides:
                    raise ValueError(f"{name} already has an entry")
                overrides[name] = _parse(entry)
    return overrides


def patch(settings: dict[str, Any], changes: dict[str, Any]) -> None:
    for path, value in changes.items():
        *parents, name = path.split(".")
        target = settings
        for parent in parents:
            target = target[parent]
        target[name] = json.loads(json.dumps(value))


def _parse(entry: dict[str, Any]) -> Override:
    for name, value in entry.items():
        if name not in FIELD_TYPES:
            raise ValueError(f"unknown field {name}; the fields are {', '.join(FIELD_TYPES)}")
        if not isinstance(value, FIELD_TYPES[name]):
            raise ValueError(f"{name} must be a {FIELD_TYPES[name].__name__}")
    if not entry.get("reason", "").strip():
        raise ValueError("it needs a reason")
    inputs = {name: _parse_input(name, spec) for name, spec in entry.get("inputs", {}).items()}
    return replace(Override(**entry), inputs=inputs)


def _parse_input(name: str, fields: dict[str, Any] | None) -> InputSpec | None:
    if fields is None:
        return None
    shape = fields.get("shape")
    if not isinstance(shape, list) or not all(isinstance(size, int | str) for size in shape):
        raise ValueError(f"the shape of {name} must be a list of numbers and setting names")
    spec = replace(InputSpec(**fields), shape=tuple(shape))
    if spec.fill not in FILLS:
        raise ValueError(f"the fill of {name} must be one of {', '.join(FILLS)}")
    if (spec.value is None) == (spec.fill in ("integers", "constant")):
        raise ValueError(f"{name} needs a value if, and only if, its fill is integers or constant")
    return spec
