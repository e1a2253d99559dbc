"""Names the cause of an exception. The harness decides whose fault that makes it."""

import re
from collections.abc import Iterator

from tpucheck_runner.subject import ProblemError

MESSAGE_CHARACTERS = 600

# The first match decides.
_CAUSES = [
    ("environment", r"the rewriter is unreachable|No space left on device"),
    ("backend-limit", r"tpucheck bridge:|custom call to \S+ for Host"),
    (
        "out-of-memory",
        r"MemoryError|RESOURCE_EXHAUSTED|bad_alloc|can't allocate memory|[Oo]ut of memory",
    ),
    ("unsupported-op", r"not implemented for TPU|Could not run '\S+' with arguments from the"),
    ("compile-error", r"failed to compile|BackendCompilerFailed"),
]


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):
        if error is None:
            return
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def summarize(error: BaseException) -> str:
    text = str(error) if isinstance(error, ProblemError) else f"{type(error).__name__}: {error}"
    return _shorten(text)


def _shorten(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= MESSAGE_CHARACTERS else line[: MESSAGE_CHARACTERS - 1] + "…"


def describe_failure(error: BaseException) -> dict[str, str]:
    if isinstance(error, ProblemError):
        return {"reason": error.reason, "message": summarize(error)}
    for reason, pattern in _CAUSES:
        # The innermost is the plainest, under Dynamo's wrapping.
        for link in reversed(list(_chain(error))):
            if re.search(pattern, f"{type(link).__name__}: {link}"):
                return {"reason": reason, "message": summarize(link)}
    return {"reason": "runtime-error", "message": summarize(error)}
