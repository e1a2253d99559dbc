"""A real model with one fault, which acts on the device only. `run.js` chooses both."""

import json
import os
from pathlib import Path

import torch
from tpucheck_runner import loading
from tpucheck_runner.subject import InputRequest, LoadRequest


def changed(y, index, value):
    y = y.clone()
    y[index] = value
    return y


def at_medium(layer, x):
    with torch.tpu.precision(torch.tpu.Precision.DEFAULT):
        return layer(x)


def one_element(y):
    return changed(y, (0,) + (1,) * (y.ndim - 1), y.abs().max() * 2)


# Each takes the layer's true function and its input.
FAULTS = {
    "zeros": lambda layer, x: layer(x) * 0,
    "scale by 1.01": lambda layer, x: layer(x) * 1.01,
    "offset in one place": lambda layer, x: changed(y := layer(x), (0, 1), y[0, 1] + y[0, 2] / 10),
    "one wrong element": lambda layer, x: one_element(layer(x)),
    "one NaN": lambda layer, x: changed(y := layer(x), (0,) * y.ndim, torch.nan),
    "flipped sign of a slice": lambda layer, x: changed(y := layer(x), (..., 3), -y[..., 3]),
    "shifted by one": lambda layer, x: layer(x).roll(1, -1),
    "swapped batch items": lambda layer, x: layer(x).flip(0),
    "clipped": lambda layer, x: (y := layer(x)).minimum(y.max() / 2),
    "output in bfloat16": lambda layer, x: layer(x).bfloat16().to(x.dtype),
    "input in float16": lambda layer, x: layer(x.half().to(x.dtype)),
    "precision ignored": at_medium,
}


def build():
    plan = json.loads(Path(os.environ["BENCH_PLAN"]).read_text())
    subject = loading.load(LoadRequest(kind="folder", location=plan["folder"], key=plan["model"]))
    if "fault" in plan:
        module = subject.module.get_submodule(plan["module"])
        fault, true = FAULTS[plan["fault"]], module.forward
        module.forward = lambda x: fault(true, x) if x.device.type == "tpu" else true(x)
    batch = subject.make_batch(InputRequest(seed=plan["seed"]))
    return subject.module, batch.kwargs or batch.args
