"""A second honest way to compute an operator: PyTorch's own definition of it by simpler ones."""

from contextlib import suppress
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils import _pytree as pytree

from tpucheck_runner.core.dispatch import OperatorWatch


class Decomposed(OperatorWatch):
    """As many levels deep as it is given. The parts run as the CPU's own kernels."""

    def __init__(self, seed: int, levels: int) -> None:
        super().__init__()
        self._steps = Decomposed(seed, levels - 1) if levels > 1 else OtherRoundings(seed)

    def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        definition = decomposition_table.get(op)
        with self._steps:
            result = NotImplemented if definition is None else definition(*args, **kwargs)
            return op(*args, **kwargs) if result is NotImplemented else result


class OtherRoundings(OperatorWatch):
    """With a seed, each step that must round may land on a neighbour, as `erf` does."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed) if seed else None

    def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        computes = torch.Tag.pointwise in op.tags or op.namespace == "prims"
        is_step = computes and not op._schema.is_mutable and not op.is_view
        if self._generator and is_step and getattr(result, "dtype", None) == torch.float32:
            with suppress(RuntimeError):
                exact = op(*pytree.tree_map_only(torch.Tensor, _widened, args), **kwargs)
                ways = 2 * torch.randint(2, result.shape, generator=self._generator) - 1
                # Such as tanh, which comes to 1 in float64 too.
                levels_off = len(args) == 1 and result.abs() == 1
                nudge = ways * torch.finfo(torch.float32).eps * ((exact != result) | levels_off)
                return result * (1 + nudge.float())
        return result


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor
