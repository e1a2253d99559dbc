"""The values of the generated types."""

from typing import Any, get_args

from tpucheck_runner.core import messages


def _values(alias: Any) -> tuple[Any, ...]:
    return get_args(alias.__value__)


VERSION: int = _values(messages.Version)[0]
MODES: tuple[messages.Mode, ...] = _values(messages.Mode)
PRECISIONS: tuple[messages.Precision, ...] = _values(messages.Precision)
