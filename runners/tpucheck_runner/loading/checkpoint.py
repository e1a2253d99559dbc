"""What a model folder holds, read without running anything in it."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import safe_open

from tpucheck_runner.core.subject import ProblemError
from tpucheck_runner.inputs.problems import failing_as

PICKLE_PATTERNS = ("*model*.bin", "*.pth", "*.pt")
FOREIGN_PATTERNS = ("*.gguf", "*.onnx", "*.h5", "*.msgpack", "*.tflite", "onnx/*.onnx")
FLOAT_DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: dict[str, Any]
    weights: list[Path]

    @property
    def is_pickle(self) -> bool:
        return self.weights[0].suffix != ".safetensors"

    @property
    def variant(self) -> str | None:
        """`fp16` where every file is named like `model.fp16.safetensors`."""
        variants = {file.stem.partition(".")[2].partition("-")[0] for file in self.weights}
        return None if "" in variants else min(variants)

    def dtype(self) -> str | None:
        """The dtype of most stored values, which the config does not always tell truthfully."""
        if self.is_pickle:
            return self.config.get("dtype") or self.config.get("torch_dtype")
        sizes: Counter[str] = Counter()
        plain = [file for file in self.weights if "." not in file.stem]
        for file in plain or self.weights:
            with failing_as("load", f"cannot read {file.name}"), safe_open(file, "pt") as tensors:
                for part in map(tensors.get_slice, tensors.keys()):
                    if part.get_dtype() in FLOAT_DTYPES:
                        sizes[FLOAT_DTYPES[part.get_dtype()]] += math.prod(part.get_shape())
        return sizes.most_common(1)[0][0] if sizes else None


def read_config(file: Path) -> dict[str, Any]:
    if not file.is_file():
        _refuse_foreign(file.parent)
        raise ProblemError("load", f"{file.parent} has no {file.name}")
    with failing_as("load", f"cannot read {file}"):
        config = json.loads(file.read_bytes())
    if not isinstance(config, dict):
        raise ProblemError("load", f"{file} must hold a JSON object")
    return config


def main_component(folder: Path) -> Path:
    """A diffusers pipeline's denoiser. Any other folder is its own main component."""
    if not (folder / "model_index.json").is_file():
        return folder
    for name in ("unet", "transformer"):
        if (folder / name).is_dir():
            return folder / name
    raise ProblemError(
        "unsupported-format", f"{folder} is a pipeline; name the folder of one of its components"
    )


def open_checkpoint(folder: Path, allow_pickle: bool, name: str = "config.json") -> Checkpoint:
    config = read_config(folder / name)
    if _is_quantized(config):
        raise ProblemError("quantized", "the weights are quantized; check the original model")
    return Checkpoint(folder, config, _find_weights(folder, allow_pickle))


def _is_quantized(config: dict[str, Any]) -> bool:
    nested = (value for value in config.values() if isinstance(value, dict))
    return bool(config.get("quantization_config")) or any(map(_is_quantized, nested))


def _find_weights(folder: Path, allow_pickle: bool) -> list[Path]:
    if safe := sorted(folder.glob("*.safetensors")):
        return safe
    pickles = [file for pattern in PICKLE_PATTERNS for file in sorted(folder.glob(pattern))]
    if not pickles:
        _refuse_foreign(folder)
        raise ProblemError("load", f"{folder} has no weights (*.safetensors)")
    if not allow_pickle:
        raise ProblemError(
            "pickle-only", f"{pickles[0].name} is a pickle; pass --allow-pickle if you trust it"
        )
    return pickles


def _refuse_foreign(folder: Path) -> None:
    for pattern in FOREIGN_PATTERNS:
        for file in sorted(folder.glob(pattern)):
            raise ProblemError("unsupported-format", f"{file.name} is not a PyTorch checkpoint")
