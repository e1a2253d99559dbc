"""Says what an exception is, and where it arose. Whose fault that makes it is not decided here."""

import traceback
from collections.abc import Iterator
from typing import Any

from tpucheck_runner.core.cuda_packages import CUDA_PACKAGES
from tpucheck_runner.core.sources import own_line
from tpucheck_runner.core.subject import ProblemError

MESSAGE_CHARACTERS = 600
LONGEST_CHAIN = 8
# JAX repeats an exception as its own cause, to add a stack.
JAX_ECHO = "JaxStackTraceBeforeTransformation"


class UntraceableError(Exception):
    """Tracing failed on the device, and it fails on PyTorch's own CPU too."""

    def __init__(self, mode: str, on_cpu: Exception) -> None:
        super().__init__(summarize(on_cpu))
        self.mode = mode


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(LONGEST_CHAIN):
        if error is None:
            return
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def summarize(error: BaseException) -> str:
    is_ours = isinstance(error, ProblemError | UntraceableError)
    line = " ".join((str(error) if is_ours else f"{type(error).__name__}: {error}").split())
    return line if len(line) <= MESSAGE_CHARACTERS else line[: MESSAGE_CHARACTERS - 1] + "…"


def site_of(error: BaseException) -> dict[str, Any] | None:
    for link in reversed(list(_chain(error))):
        frames = reversed(traceback.extract_tb(link.__traceback__))
        if site := own_line((frame.filename, frame.lineno) for frame in frames):
            return site
    return None


def _kernel_library(error: BaseException) -> str | None:
    """Helion has exceptions of its own. JAX raises Python's, so it is known by the last frame."""
    links = list(_chain(error))
    if any(type(link).__module__.startswith("helion.") for link in links):
        return "Helion"
    lasts = [list(traceback.walk_tb(link.__traceback__))[-1:] for link in links]
    modules = [frame.f_globals.get("__name__", "") for last in lasts for frame, _ in last]
    return "Pallas" if any(module.startswith("jax.") for module in modules) else None


def _cuda_package(error: BaseException) -> str | None:
    missing = (link.name or "" for link in _chain(error) if isinstance(link, ModuleNotFoundError))
    return next((name for name in missing if name in CUDA_PACKAGES), None)


def exception_facts(error: BaseException) -> dict[str, Any]:
    facts = {
        "chain": [summarize(link) for link in _chain(error) if type(link).__name__ != JAX_ECHO],
        "site": site_of(error),
        "declined": error.reason if isinstance(error, ProblemError) else None,
        "kernelLibrary": _kernel_library(error),
        "cudaPackage": _cuda_package(error),
        "untraceable": error.mode if isinstance(error, UntraceableError) else None,
    }
    return {name: value for name, value in facts.items() if value is not None}
