"""The Pallas and Helion kernels that a model brings with it."""

import hashlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from tpucheck_runner.core import torchtpu
from tpucheck_runner.core.messages import Precision

_LEVELS: dict[str, Precision] = {"DEFAULT": "medium", "HIGH": "high", "HIGHEST": "highest"}


class Kernels:
    def __init__(self, backend: str) -> None:
        self._names: dict[bytes, str] = {}
        self._described: dict[bytes, dict[str, Any]] = {}
        torchtpu.on_kernel(lambda name, code: self._names.setdefault(code, name))
        if backend == "cpu":
            torchtpu.stand_in_for_chip()

    def described(self, folder: Path) -> list[dict[str, Any]]:
        """Each that has run in this process, with its StableHLO in a file."""
        for code in self._names.keys() - self._described.keys():
            file = folder / f"kernel-{hashlib.sha256(code).hexdigest()[:16]}.mlirbc"
            file.write_bytes(code)
            self._described[code] = {"name": self._names[code], "file": str(file), **_read(code)}
        return [self._described[code] for code in self._names]


def _read(code: bytes) -> dict[str, Any]:
    # Late, since few models need MLIR in their runner.
    from tpucheck_rewriter.mosaic.kernel import is_kernel, precision_of, read_kernel
    from tpucheck_rewriter.program import CALL_OPS, find, parsed

    with parsed(code) as module:
        [calls] = find(module, CALL_OPS)
        asked = {
            precision_of(product)
            for kernel in [read_kernel(call) for call in calls if is_kernel(call)]
            for product in find(kernel, frozenset({"tpu.matmul"}))[0]
            if any(str(operand.type.element_type) == "f32" for operand in product.operands[:2])
        }
        inputs = ", ".join(map(str, module.body.operations[0].type.inputs))
    precision = next((level for name, level in _LEVELS.items() if name in asked), None)
    return {"inputs": inputs, "precision": precision}


def offer_libraries(folder: str | None, on_device: bool) -> None:
    """Lets a model's own file import jax and Helion, and define its kernels, in any runner."""
    if folder is not None:
        sys.path.append(folder)
    if importlib.util.find_spec("jax") is None:
        return
    if not on_device:
        torchtpu.offer_pallas_alone()
        return
    # JAX sees only the CPU, and lowers some operations by the chip's generation.
    info = importlib.import_module("jax._src.pallas.mosaic.tpu_info")
    chip = info.chip_version_from_device_kind(torchtpu.api().get_device_name())
    info.registry.setdefault("cpu", lambda: info.get_tpu_info_for_chip(chip, 1))
