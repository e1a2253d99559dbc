"""Shows one TorchTPU failure on several ranks. Exits with 1 while the failure is there.

README.txt says how to run it.
"""

import sys
from pathlib import Path
from typing import Any

import one_rank
import parallel
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

case, saved, module = one_rank.load(Path(__file__).parent)
dist.init_process_group("tpu_dist")
mesh = init_device_mesh("tpu", (dist.get_world_size(),))
share = parallel.share_of(case["parallel"], dist.get_rank(), dist.get_world_size())
if saved["gradients"] and share != 1:
    # Only the weights' gradients are averaged over the ranks.
    saved["gradients"] = {path: gradient * share for path, gradient in saved["gradients"].items()}
    saved["expected"] = {path: t for path, t in saved["expected"].items() if path[0] != "."}


def spread(moved: torch.nn.Module) -> Any:
    own = getattr(sys.modules.get(case.get("script", "")), "parallelize", None)
    return parallel.spread(moved, case["parallel"], mesh, own, case["hasUnused"])


failed, message = one_rank.reproduce(case, saved, module, spread, parallel.whole)
print(f"Rank {dist.get_rank()}: {message}")
sys.exit(int(failed))
