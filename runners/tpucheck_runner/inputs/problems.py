"""Turning whatever a model's code raises into a one-line problem."""

from collections.abc import Iterator
from contextlib import contextmanager

from tpucheck_runner.core.subject import ProblemError

MESSAGE_LIMIT = 400


def describe(error: BaseException) -> str:
    text = " ".join(str(error).split())[:MESSAGE_LIMIT]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "can't allocate memory" in str(error)


@contextmanager
def tried(errors: list[Exception]) -> Iterator[None]:
    """Notes an error and goes on, unless memory ran out, which says nothing about the model."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        errors.append(error)


@contextmanager
def failing_as(reason: str, doing: str = "") -> Iterator[None]:
    """Keeps our own trouble, or the model's, from being charged to the backend."""
    try:
        yield
    except ProblemError:
        raise
    except (Exception, SystemExit) as error:
        raise ProblemError(reason, ": ".join(filter(None, [doing, describe(error)]))) from error
