"""The porting list as it grows. docs/port-from-cuda.md describes each kind."""

import linecache
import re
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch

from tpucheck_runner.core.cuda_packages import CUDA_PACKAGES
from tpucheck_runner.core.sources import is_machinery, short_name


class Place(NamedTuple):
    file: str
    line: int

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def shown(self) -> dict[str, Any]:
        return {"file": short_name(self.file), "line": self.line}


class Advice(NamedTuple):
    kind: str
    message: str
    # By default the line itself, with the TPU's names in it.
    replacement: str | None = None


NAMES_CUDA = Advice("cuda", "This names CUDA.")
ASKS_FOR_CUDA = Advice("cuda", "This is false on a TPU, so the branch for the CPU runs.")
AUTOCAST = Advice(
    "cuda-autocast",
    "Autocast for CUDA is silently off on a TPU, which then computes in float32.",
    'torch.autocast("tpu", dtype=torch.bfloat16)',
)
GRAD_SCALER = Advice(
    "cuda-autocast",
    "A TPU autocasts to bfloat16, whose gradients need no scaling.",
    "Drop the scaler, and call loss.backward() and optimizer.step().",
)
_ON_ANY_DEVICE = {
    **dict.fromkeys(["manual_seed", "manual_seed_all"], "torch.manual_seed, which seeds it too"),
    **{name: f"torch.{name}" for name in ("Event", "Stream")},
    "current_device": "torch.accelerator.current_device_index",
    "set_device": "torch.accelerator.set_device_index",
}
_RENAMINGS = {
    r"\.cuda\(\s*(\d*|non_blocking=\w+)\s*\)": '.to("tpu")',
    r"\.cuda\(": ".to(",
    r"\.is_cuda\b": ".is_tpu",
    r"\btorch\.cuda\.": "torch.accelerator.",
    r"(?<=[\"'])cuda(?=[\"':])": "tpu",
    r"(?<=[\"'])nccl(?=[\"'])": "tpu_dist",
}


def for_package(name: str) -> Advice:
    return Advice("cuda-package", f"{name} exists only for CUDA.", CUDA_PACKAGES[name])


def for_cuda_function(name: str) -> Advice:
    if name == "is_available":
        return ASKS_FOR_CUDA
    message = f"torch.cuda.{name} does not reach a TPU."
    if hasattr(torch.accelerator, name):
        return Advice("cuda", message)
    nothing = "Leave it out: a TPU has nothing like it."
    return Advice("cuda", message, _ON_ANY_DEVICE.get(name, nothing))


def frames() -> Iterator[FrameType]:
    """Innermost first. A backward pass has a thread of its own, and is charged to the main one."""
    yield from (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    main = threading.main_thread()
    if threading.current_thread() is not main:
        waiting = sys._current_frames().get(main.ident or 0)
        yield from (frame for frame, _ in traceback.walk_stack(waiting)) if waiting else ()


def authors_frame() -> FrameType | None:
    return next((f for f in frames() if not is_machinery(f.f_code.co_filename)), None)


def place_of(frame: FrameType | None) -> Place | None:
    return Place(frame.f_code.co_filename, frame.f_lineno) if frame else None


class Findings:
    def __init__(self) -> None:
        self._found: dict[tuple[Place, str], Advice] = {}
        self.missing_operators: dict[str, None] = {}

    @property
    def files(self) -> set[str]:
        return {place.file for place, _ in self._found}

    def add(self, place: Place, advice: Advice) -> None:
        self._found.setdefault((place, advice.kind), advice)

    def note(self, advice: Advice) -> None:
        """At the line that is running."""
        if place := place_of(authors_frame()):
            self.add(place, advice)

    def described(self) -> dict[str, Any]:
        # A line that only passes a device on is right once the line that names it is.
        passing_on = [key for key in self._found if key[1] == "cuda" and not _renamed(key[0].code)]
        is_named = len(passing_on) < sum(kind == "cuda" for _, kind in self._found)
        left_out = passing_on if is_named else passing_on[1:]
        porting = [
            {**place.shown(), **advice._asdict(), "replacement": _replacement(place, advice)}
            for (place, kind), advice in self._found.items()
            if (place, kind) not in left_out or advice not in (NAMES_CUDA, ASKS_FOR_CUDA)
        ]
        return {"porting": porting, "missingOperators": list(self.missing_operators)}


def _renamed(code: str) -> str | None:
    ported = code
    for pattern, replacement in _RENAMINGS.items():
        ported = re.sub(pattern, replacement, ported)
    return None if ported == code else ported


def _replacement(place: Place, advice: Advice) -> str:
    return advice.replacement or _renamed(place.code) or 'Give it the device "tpu".'
