"""Reads the kernel that a custom call carries."""

import base64
import re

from jaxlib.mlir import ir, passmanager
from jaxlib.mosaic.python import tpu

_BODY = re.compile(r'"body":\s*"([^"]*)"')
# TorchTPU's attention asks for three passes in words that this jaxlib does not know.
_THREE_PASSES = b"precision = #tpu.contract_precision<bf16x3>", b"tpucheck.three_passes"


class UntranslatableError(Exception):
    """Names what a kernel uses and the translator lacks. Nothing is ever guessed in its place."""


def is_kernel(call: ir.Operation) -> bool:
    return bool(ir.StringAttr(call.attributes["call_target_name"]).value == "tpu_custom_call")


def read_kernel(call: ir.Operation) -> ir.Module:
    body = _BODY.search(ir.StringAttr(call.attributes["backend_config"]).value)
    if body is None:
        raise UntranslatableError("a kernel with no body")
    tpu.register_dialect(call.context)
    call.context.load_all_available_dialects()
    call.context.allow_unregistered_dialects = True
    code = base64.b64decode(body[1])
    try:
        module = ir.Module.parse(code if code.startswith(b"ML") else code.replace(*_THREE_PASSES))
        reader = passmanager.PassManager.parse("builtin.module(mosaic-serde{serialize=false})")
        reader.run(module.operation)
    except ir.MLIRError as error:
        raise UntranslatableError(f"a newer Mosaic than jaxlib reads ({error})") from error
    return module


def precision_of(matmul: ir.Operation) -> str:
    """A kernel's products ignore torch's setting. With none of their own they take one pass."""
    if _THREE_PASSES[1].decode() in matmul.attributes:
        return "HIGH"
    asked = str(matmul.attributes["precision"]) if "precision" in matmul.attributes else ""
    return "HIGHEST" if "fp32" in asked else "DEFAULT"
