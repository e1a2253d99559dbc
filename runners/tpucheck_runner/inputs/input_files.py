"""Reading the files in which users keep their own inputs."""

import codecs
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from tpucheck_runner.core.subject import ProblemError
from tpucheck_runner.inputs.problems import failing_as

Texts = list[tuple[str, str | None]]
Tensors = dict[str, torch.Tensor]

MEGABYTE = 2**20
SIZE_LIMITS_MB = {".safetensors": 2048, ".npz": 2048, ".json": 64, ".txt": 4}
MOST_TEXTS = 256


def read_inputs(file: Path) -> Texts | Tensors:
    suffix = file.suffix.lower()
    if suffix not in SIZE_LIMITS_MB:
        raise ProblemError("inputs", f"{file.name} must be one of {', '.join(SIZE_LIMITS_MB)}")
    with failing_as("inputs", f"cannot read {file}"):
        if file.stat().st_size > SIZE_LIMITS_MB[suffix] * MEGABYTE:
            raise ProblemError("inputs", f"{file.name} is over {SIZE_LIMITS_MB[suffix]} MB")
        readers: dict[str, Callable[[Path], Texts | Tensors]] = {
            ".safetensors": load_file,
            ".npz": _npz,
            ".json": _json,
            ".txt": _lines,
        }
        content = readers[suffix](file)
    if not content:
        raise ProblemError("inputs", f"{file.name} holds no inputs")
    if isinstance(content, list) and len(content) > MOST_TEXTS:
        raise ProblemError(
            "inputs", f"{file.name} has {len(content)} texts, and one batch takes {MOST_TEXTS}"
        )
    return content


def _npz(file: Path) -> Tensors:
    with file.open("rb") as stream:
        if stream.read(2) != b"PK":
            raise ProblemError("inputs", f"{file.name} is not an archive from numpy.savez")
    tensors = {}
    with np.load(file, allow_pickle=False) as archive:
        for name in archive.files:
            with failing_as("inputs", f"{name} in {file.name} is not an array of numbers"):
                array = archive[name]
                tensors[name] = torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))
    return tensors


def _decode(file: Path) -> str:
    raw = file.read_bytes()
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ProblemError(
            "inputs", f"{file.name}, line {line}: this is not UTF-8; save the file as UTF-8"
        ) from error
    if "\0" in text:
        raise ProblemError("inputs", f"{file.name} is not UTF-8 text; save the file as UTF-8")
    # Old DOS tools end a file with Ctrl-Z.
    return text.removesuffix("\x1a")


def _lines(file: Path) -> Texts:
    """A text to a line. A tab separates the two halves of a pair."""
    lines = filter(None, (line.strip() for line in _decode(file).splitlines()))
    halves = (line.partition("\t") for line in lines)
    return [(first.strip(), second.strip() or None) for first, _, second in halves]


def _json(file: Path) -> Texts | Tensors:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) != len(pairs):
            raise ProblemError("inputs", f"{file.name} gives an argument twice")
        return dict(pairs)

    content = json.loads(_decode(file), object_pairs_hook=without_repeats)
    if isinstance(content, dict):
        return {name: _tensor(file, name, value) for name, value in content.items()}
    if isinstance(content, list) and all(map(_is_text, content)):
        return [(item, None) if isinstance(item, str) else tuple(item) for item in content]
    raise ProblemError(
        "inputs", f"{file.name} must hold an object of arrays by argument name, or a list of texts"
    )


def _is_text(item: object) -> bool:
    is_pair = isinstance(item, list) and [type(half) for half in item] == [str, str]
    return is_pair or isinstance(item, str)


def _tensor(file: Path, name: str, value: object) -> torch.Tensor:
    try:
        return torch.from_numpy(np.array(value))
    except (TypeError, ValueError) as error:
        raise ProblemError(
            "inputs", f"{name} in {file.name} must be numbers in rows of equal length"
        ) from error
