"""Tells the model's own code from PyTorch's, the installation's and ours."""

import linecache
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import torch

_OURS = str(Path(__file__).parents[1])
_TORCH = f"{Path(torch.__file__).parent}/"
_LAYERS = str(Path(torch.nn.modules.__file__).parent)
_RUNTIME = ("torch_tpu", "site-packages/jax", "site-packages/jaxlib", "site-packages/helion")
_STANDARD = sysconfig.get_path("stdlib")

Frames = Iterable[tuple[str, int | None]]


@cache
def _installation() -> tuple[str, ...]:
    packages = [entry for entry in sys.path if entry.endswith("-packages")]
    return tuple(f"{folder}/" for folder in (*packages, _STANDARD, _OURS))


def is_installed(file: str) -> bool:
    """Whether it belongs to Python, to tpucheck, or to a package that is not an editable one."""
    return file.startswith(_installation())


@cache
def is_machinery(file: str) -> bool:
    is_standard = file.startswith(_STANDARD) and "-packages/" not in file
    is_runtime = any(f"/{name}/" in file for name in _RUNTIME)
    return is_standard or is_runtime or file.startswith((_TORCH, _OURS, "<"))


def is_own(file: str) -> bool:
    """Whether the user can edit it."""
    return not is_machinery(file) and not is_installed(file)


def short_name(file: str) -> str:
    """Reports are published, and this machine's folders mean nothing to their readers."""
    folders = (f"{Path.cwd()}/", *_installation(), f"{sys.path[0]}/")
    holders = [folder for folder in folders if file.startswith(folder)]
    return file.removeprefix(max(holders, key=len, default=""))


def source_line(frames: Frames) -> str | None:
    """The innermost line of the model's own code, or else of one of PyTorch's layers."""
    for file, line in frames:
        is_layer = file.startswith(_LAYERS) and not file.endswith(("module.py", "container.py"))
        if is_layer or not is_machinery(file):
            return f"{short_name(file)}:{line}"
    return None


def own_line(frames: Frames) -> dict[str, object] | None:
    """The innermost line that the model's authors wrote."""
    for file, line in frames:
        if line and not is_machinery(file):
            return {
                "file": short_name(file),
                "line": line,
                "code": linecache.getline(file, line).strip(),
            }
    return None
