"""A real model with one fault, which acts on the device only. `run.js` chooses both."""

import json
import os
import re
from pathlib import Path

import torch
from tpucheck_runner import loading
from tpucheck_runner.core.subject import InputRequest, LoadRequest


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


def stale(layer, x, site):
    site.answers.append(layer(x))
    return site.answers[0]


def overwriting(layer, x, site):
    y = layer(x)
    site.weight.data[0] = 0
    return y


def after(change):
    def fault(layer, x, site):
        change(site, y := layer(x))
        return y

    return fault


# These also take the module, whose `level` is a running statistic, as a batch norm has.
STATE_FAULTS = {
    "statistic updated twice": after(lambda site, y: site.level.lerp_(y.abs().mean(), 0.1)),
    "statistic reset": after(lambda site, y: site.level.zero_()),
    "weight overwritten": overwriting,
    "stale second call": stale,
    "second call scaled by 1.01": lambda layer, x, site: layer(x) * (1 + (site.level != 1) / 100),
}

# The forward pass is right in these. Only the model's input takes a gradient.
GRADIENT_FAULTS = {
    "input gradient scaled by 1.05": lambda layer, x: layer(x.detach() + 1.05 * (x - x.detach())),
    "input gradient dropped": lambda layer, x: layer(x.detach() + 0 * x),
}


def with_statistic(site, fault):
    site.register_buffer("level", torch.ones(()))
    site.answers = []
    true = site.forward

    def forward(x):
        if fault is None or x.device.type != "tpu":
            y = true(x)
        elif fault in STATE_FAULTS:
            y = STATE_FAULTS[fault](true, x, site)
        else:
            y = (FAULTS | GRADIENT_FAULTS)[fault](true, x)
        site.level.lerp_(y.detach().abs().mean(), 0.1)
        return y

    site.forward = forward


def build():
    plan = json.loads(Path(os.environ["BENCH_PLAN"]).read_text())
    subject = loading.load(LoadRequest(kind="folder", location=plan["folder"], key=plan["model"]))
    module, batch = subject.module, subject.make_batch(InputRequest(seed=plan["seed"]))
    for name, site in module.named_modules():
        if re.search(plan["sites"], name):
            with_statistic(site, plan.get("fault") if name == plan.get("module") else None)
    if plan["workload"] == "train":
        module.requires_grad_(False)
        if "input_ids" in batch.kwargs:
            module = module.transformer
            embed = module.get_input_embeddings()
            batch.kwargs["inputs_embeds"] = embed(batch.kwargs.pop("input_ids"))
    return module, batch.kwargs or batch.args
