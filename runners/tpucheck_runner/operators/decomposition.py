"""A second honest way to compute an operator: PyTorch's own definition of it by simpler ones."""

from typing import Any

from torch._decomp import decomposition_table

from tpucheck_runner.core.dispatch import OperatorWatch


class Decomposed(OperatorWatch):
    """One level deep. The parts run as the CPU's own kernels."""

    def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        definition = decomposition_table.get(op)
        result = NotImplemented if definition is None else definition(*args, **kwargs)
        return op(*args, **kwargs) if result is NotImplemented else result
