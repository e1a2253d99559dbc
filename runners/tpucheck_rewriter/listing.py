"""A program as a list of operations, by which the hub says where two ranks' programs differ."""

import hashlib
import json
import re
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from jaxlib.mlir import ir

_PLACE = re.compile(r'"([^"]+\.py)":(\d+)')
_MACHINERY = re.compile(r"/(torch|torch_tpu|tpucheck_runner|command_site)/")
_STANDARD = sysconfig.get_path("stdlib")
LONGEST_SHOWN = 200


def source_of(op: ir.Operation) -> str | None:
    """The innermost line of the model's own code."""
    for file, line in _PLACE.findall(str(op.location)):
        is_standard = file.startswith(_STANDARD) and "-packages/" not in file
        if not is_standard and not _MACHINERY.search(file):
            return f"{file}:{line}"
    return None


@dataclass(frozen=True)
class Listing:
    # Of what the program computes, wherever its code stands.
    digest: str
    file: Path


def write_listing(module: ir.Module, folder: Path) -> Listing:
    numbers: dict[ir.Value, int] = {}
    lines: list[dict[str, str | None]] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        # A function's own attributes say which buffers it may reuse, which is each rank's choice.
        if op.name not in ("builtin.module", "func.func"):
            given = [numbers.setdefault(value, len(numbers)) for value in op.operands]
            numbers.update({value: len(numbers) + at for at, value in enumerate(op.results)})
            settings = "".join(f" {name}={op.attributes[name]}" for name in op.attributes)
            types = ", ".join(str(value.type) for value in [*op.results] or op.operands)
            text = f"{op.name.partition('.')[2]} {types}{settings}"
            digest = _digest(f"{text} {given}")
            lines.append({"text": text[:LONGEST_SHOWN], "digest": digest, "source": source_of(op)})
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    contents = json.dumps(lines)
    file = folder / f"{_digest(contents)}.json"
    if not file.exists():
        file.write_text(contents)
    return Listing(_digest(str([line["digest"] for line in lines])), file)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
