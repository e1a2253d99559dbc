"""The loop that an engineer would write by hand: one model, 15 cells, compared in NumPy.

It shares tpucheck's bridge and loader, so that both do the same cells: two calls each, the
second on other values.
Usage: plain.py FOLDER
"""

import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch_tpu
from torch.utils import _pytree as pytree
from tpucheck_runner import loading
from tpucheck_runner.core.subject import InputRequest, LoadRequest
from tpucheck_runner.workloads.other_values import other_values

LIMITS = {"medium": 1e-1, "high": 1e-3, "highest": 1e-4}


def relative_error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    pairs = zip(actual, expected, strict=True)
    return max(float(np.linalg.norm(a - e) / np.linalg.norm(e)) for a, e in pairs)


def call(model: Callable[..., Any], calls: Any) -> list[np.ndarray]:
    leaves = pytree.tree_leaves([model(*args, **kwargs) for args, kwargs in calls])
    return [leaf.cpu().numpy() for leaf in leaves if isinstance(leaf, torch.Tensor)]


def moved(inputs: Any, device: str, dtype: torch.dtype) -> Any:
    return pytree.tree_map_only(
        torch.Tensor, lambda t: t.to(device, dtype if t.is_floating_point() else t.dtype), inputs
    )


@torch.no_grad()
def check(folder: str) -> None:
    subject = loading.load(LoadRequest(kind="folder", location=folder, key=folder))
    batch = subject.make_batch(InputRequest())
    tensors, shape = pytree.tree_flatten((batch.args, batch.kwargs))
    inputs = [shape.unflatten(each) for each in (tensors, other_values(tensors, 0))]
    expected = call(subject.module.double(), moved(inputs, "cpu", torch.float64))

    torch_tpu._loader._init_device("tpu")
    model, inputs = subject.module.float().to("tpu"), moved(inputs, "tpu", torch.float32)
    eager = torch.tpu.EagerMode
    eager_modes = {"debug": eager.DEFER_NEVER_AND_LAUNCH_BLOCKING, "fuse": eager.DEFER_AND_FUSE}
    runnable = {"compile": torch.compile(model, backend="tpu", dynamic=False)}
    runnable["export"] = torch.export.export(model, *inputs[0], strict=False).module()
    for mode in ("strict", "debug", "fuse", "compile", "export"):
        for precision, limit in LIMITS.items():
            torch._dynamo.reset()
            torch.set_float32_matmul_precision(precision)
            with torch.tpu.set_eager_mode(eager_modes.get(mode, eager.DEFER_NEVER)):
                error = relative_error(call(runnable.get(mode, model), inputs), expected)
            if not error < limit:
                sys.exit(f"{mode} at {precision} is off by {error:.1e}")


rewriter = [os.environ["TPUCHECK_REWRITER_SOCKET"], os.environ["TPUCHECK_PROGRAMS"]]
with subprocess.Popen(
    [sys.executable, "-m", "tpucheck_rewriter", *rewriter],
    stdin=subprocess.PIPE,
    stdout=subprocess.PIPE,
):
    check(sys.argv[1])
