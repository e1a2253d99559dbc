"""Making two processes build the same model, bit for bit."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from tpucheck_runner.core.repro import in_eval_mode
from tpucheck_runner.core.subject import ProblemError


@contextmanager
def repeatable(seed: int) -> Iterator[None]:
    """Seeds every generator, and makes `torch.empty` give NaN in place of stale memory."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    # `torch.manual_seed` would also seed, and so open, the accelerator.
    torch.default_generator.manual_seed(seed)
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)
        # Scripts set these as they are imported, and each run chooses its own.
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")


def named_tensors(module: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    return [*module.named_parameters(), *module.named_buffers()]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def as_float32_eval(module: torch.nn.Module) -> None:
    """A narrower dtype would make every matmul precision give the same answer."""
    torch.nn.Module.float(module)
    in_eval_mode(module)
    for name, tensor in named_tensors(module):
        if tensor.is_floating_point() and tensor.dtype != torch.float32:
            raise ProblemError("load", f"{name} stays {dtype_name(tensor.dtype)}, not float32")
