"""The plainest loop over the sweep's samples. Usage: plain.py PROGRESS_FILE ENTRY...

The file says how far it came, so that a sample which ends the process can be passed over.
"""

import sys
from contextlib import suppress
from pathlib import Path

import torch
from tpucheck_runner.core.messages import OperatorCase
from tpucheck_runner.core.placement import HOST, Placement
from tpucheck_runner.core.tensors import to_host
from tpucheck_runner.operators.calls import function_of, results_of
from tpucheck_runner.operators.entries import entry_named
from tpucheck_runner.operators.samples import Sampler

progress, names = Path(sys.argv[1]), sys.argv[2:]
done = tuple(map(int, progress.read_text().split()))
torch.set_num_threads(1)
for position, name in list(enumerate(names))[done[0] :]:
    case = OperatorCase(name=name, backward=False, dtype="float32", attention="default", seed=0)
    entry = entry_named(name)
    for number, sample in enumerate(Sampler(entry, case).samples()):
        if (position, number) <= done:
            continue
        progress.write_text(f"{position} {number}")
        for call in sample.calls:
            with suppress(Exception):
                expected = results_of(function_of(entry, call), call, HOST)
                actual = results_of(function_of(entry, call), call, Placement("tpu"))
                torch.testing.assert_close(to_host(actual), to_host(expected), equal_nan=True)
