"""One rank's side of its group. src/machine/ranks/meeting.ts sets the variables."""

import faulthandler
import functools
import itertools
import os
import signal
import socket
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import TCPStore

from tpucheck_runner.core import torchtpu
from tpucheck_runner.core.subject import ProblemError

# These last as long as the process.
_KEPT: list[object] = []
_QUESTIONS = itertools.count()


def is_one_of_several() -> bool:
    return "TPUCHECK_MEETING" in os.environ


def is_first() -> bool:
    return os.environ.get("TPUCHECK_RANK", "0") == "0"


def _meeting() -> Path:
    return Path(os.environ["TPUCHECK_MEETING"])


def attend(backend: str) -> None:
    """Before the device is opened, in a runner or in the user's own command."""
    rank, ranks = os.environ["TPUCHECK_RANK"], int(os.environ["TPUCHECK_RANKS"])
    try:
        topology = torchtpu.topology_of(ranks) if backend == "tpu" else f"{ranks},1,1"
    except RuntimeError:
        raise ProblemError("not-applicable", f"No {ranks} of these chips form a slice.") from None
    os.environ.setdefault("TORCH_TPU_TOPOLOGY", topology)
    # The harness asks for the stack once the whole group is idle, and finds us by this name.
    draft = _meeting() / f"stack-{rank}-{os.getpid()}"
    stack = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    faulthandler.register(signal.SIGURG, stack)
    draft.rename(f"{draft}-{stack}")
    torchtpu.keep_handshake_in(f"/proc/self/fd/{os.open(_meeting(), os.O_PATH)}")
    torchtpu.note_source_lines()
    # Of the variables that we set.
    warnings.filterwarnings("ignore", r"<TorchTpu/.* the TORCH_TPU_(SLICEBUILDER|TOPOLOGY|TIER2)")
    if is_first():
        # A worker that the rank itself started finds the port taken.
        with suppress(OSError):
            host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
            listener = socket.create_server((host, port)).detach()
            store = TCPStore(
                host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener
            )
            _KEPT.append(store)


@functools.cache
def join(device: str) -> None:
    """Through TorchTPU's own process group, or through Gloo for a run on the CPU."""
    dist.init_process_group("gloo" if device == "cpu" else torchtpu.PROCESS_GROUP)


def agreed(answer: bool) -> bool:
    """Rank 0's, so that all take as many steps."""
    if not is_one_of_several():
        return answer
    store, key = dist.distributed_c10d._get_default_store(), f"answer {next(_QUESTIONS)}"
    if is_first():
        store.set(key, str(answer))
    return bool(store.get(key) == b"True")


def forget_collectives() -> None:
    if is_one_of_several() and is_first():
        (_meeting() / "collectives").write_text("")


def latest_collectives() -> list[dict[str, Any]]:
    """Rank 0's since they were last forgotten, as src/machine/ranks/hub.ts notes them."""
    counts, sizes = Counter[str](), Counter[str]()
    for kind, size in map(str.split, (_meeting() / "collectives").read_text().splitlines()):
        counts[kind] += 1
        sizes[kind] += int(size)
    return [{"kind": kind, "count": counts[kind], "bytes": sizes[kind]} for kind in counts]
