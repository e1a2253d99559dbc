"""Loads a file of tensors, whose form src/sources/inputs has checked."""

import json
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from tpucheck_runner.inputs.problems import failing_as

Tensors = dict[str, torch.Tensor]


def read_tensors(file: Path) -> Tensors:
    with failing_as("inputs", f"cannot read {file}"):
        if file.suffix.lower() == ".safetensors":
            return load_file(file)
        if file.suffix.lower() == ".npz":
            with np.load(file, allow_pickle=False) as archive:
                return {name: _tensor(archive[name]) for name in archive.files}
        content = json.loads(file.read_bytes().removesuffix(b"\x1a"))
        return {name: _tensor(np.array(value)) for name, value in content.items()}


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))
